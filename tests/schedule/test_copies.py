"""The clones that a recompute needs, checked by following every read as Halide would redirect it."""

import random

import pytest

from schedopt.schedule.copies import clone_calls


def stored_reads(copy, reads, hosts, redirects):
    """Returns the stored copies that `copy` reads, through those that are inlined."""
    direct = [redirects.get((copy, name), (name, None)) for name in reads[copy[0]]]
    return {
        found
        for read in direct
        for found in ([read] if hosts[read[0]] is not None else stored_reads(read, reads, hosts, redirects))
    }


@pytest.mark.parametrize("seed", range(40))
def test_each_reader_gets_its_copy_and_no_other_func_does(seed):
    rng, names = random.Random(seed), list("abcdefgh")
    reads = {name: sorted({*names[:at][-1:], *rng.sample(names[:at], min(at, 2))}) for at, name in enumerate(names)}
    hosts = {name: "" if name in "ah" or rng.random() < 0.5 else None for name in names}
    stored = [(name, None) for name in names if hosts[name] is not None]
    before = {copy: stored_reads(copy, reads, hosts, {}) for copy in stored}
    pairs = sorted((name, reader) for reader in stored for name, _ in before[reader])
    wanted = rng.sample(pairs, min(3, len(pairs)))

    redirects, made, cloned = {}, {(name, None) for name in names}, set()
    for copy, source, readers in clone_calls([(name, [reader]) for name, reader in wanted], reads, hosts):
        assert made >= {source, *readers}
        assert source not in cloned  # Halide clones a Func only once
        assert all(redirects.get((reader, copy[0]), (copy[0], None)) == source for reader in readers)
        redirects |= {(reader, copy[0]): copy for reader in readers}
        made.add(copy)
        cloned.add(source)

    for reader in stored:
        own = {name: number for number, (name, user) in enumerate(wanted) if user == reader}
        assert stored_reads(reader, reads, hosts, redirects) == {(name, own.get(name)) for name, _ in before[reader]}
