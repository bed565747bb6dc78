"""Works out the clone_in calls that give some readers their own copy of a Func.

    f ---> a ---> b ---> g              f ---> a ---> b ---> g
     \\                  /       =>                          /
      +-- inlined ------+               f_again -- its clone +

A clone serves only the Funcs that call the original directly, so each inlined Func on the way is cloned too. Emitted
Python holds a copy of the source of these functions, so they use only each other.
"""

from collections.abc import Mapping, Sequence

# A Func's name, and which copy of it: None for the Func itself, a request's number, or the reader it is inlined into.
Copy = tuple[str, object]
# The Func in whose loops each Func is computed. It is "" at root, and None for a Func that is inlined.
Hosts = Mapping[str, str | None]
# A Func to compute again, and the readers of that copy.
Request = tuple[str, Sequence[Copy]]


def is_inside(name: str, reader: str, hosts: Hosts) -> bool:
    """Returns whether a Func that `reader` needs is inlined, or is computed within the loops of `reader`."""
    around = [hosts[name]]
    while around[-1] and around[-1] not in around[:-1]:
        around.append(hosts.get(around[-1]))
    return around[0] is None or reader in around


def readers_of_copies(
    requests: Sequence[Request], reads: Mapping[str, Sequence[str]], hosts: Hosts
) -> dict[str, dict[Copy, list[Copy]]]:
    """Returns the copies of each Func, with their direct readers. Raises ValueError if a reader has no use for one."""
    readers: dict[str, dict[Copy, list[Copy]]] = {}

    def link(caller: Copy, wanted: Copy, reader: Copy, leads_there: dict[Copy, bool]) -> bool:
        if caller not in leads_there:
            leads_there[caller] = False
            for name in reads[caller[0]]:
                read = wanted if name == wanted[0] else (name, reader if hosts[name] is None else None)
                if read == wanted or (is_inside(name, reader[0], hosts) and link(read, wanted, reader, leads_there)):
                    leads_there[caller] = True
                    if read[1] is not None:
                        readers.setdefault(name, {}).setdefault(read, []).append(caller)
        return leads_there[caller]

    for number, (name, users) in enumerate(requests):
        for reader in users:
            if not link(reader, (name, number), reader, {}):
                raise ValueError(f"{reader[0]} does not read {name}, directly or through inlined Funcs")
    return readers


def clone_calls(
    requests: Sequence[Request], reads: Mapping[str, Sequence[str]], hosts: Hosts
) -> list[tuple[Copy, Copy, list[Copy]]]:
    """Returns each call `copy = source.clone_in(readers)` as (copy, source, readers), with readers made first."""
    readers, calls = readers_of_copies(requests, reads, hosts), []

    def is_left_unread(name: str) -> bool:
        """Halide fails on an unread Func that calls another, so an inlined one stands in for its own first copy."""
        if name not in readers or isinstance(next(iter(readers[name]))[1], int):
            return False
        callers = {copy for at in reads if name in reads[at] for copy in ((at, None), *readers.get(at, ()))}
        return all(copy is None and is_left_unread(at) for at, copy in callers.difference(*readers[name].values()))

    def clone(name: str) -> None:
        """A Func can be cloned only once, so each further copy is a clone of the last, for all the readers left."""
        source: Copy = (name, None)
        copies = list(readers.pop(name, {}).items())
        for index, (copy, _) in enumerate(copies):
            users = list(dict.fromkeys(stand_ins.get(user, user) for _, later in copies[index:] for user in later))
            for user, _ in users:
                clone(user)
            if copy not in stand_ins:
                calls.append((copy, source, users))
                source = copy

    stand_ins: dict[Copy, Copy] = {next(iter(readers[name])): (name, None) for name in filter(is_left_unread, readers)}
    for name, _ in requests:
        clone(name)
    return calls
