"""Reads and writes the entries of a cache folder.

An entry is one file, named by its key: a checksum, then the plan as MessagePack, which is data and never code. It is
written under another name and then renamed, so builds that share the folder need no lock and never see half an entry.
"""

import hashlib
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec

from schedopt.bridge.serialized.fingerprint import Fingerprint
from schedopt.cache.key import renamed
from schedopt.errors import SchedoptError, SchedoptWarning, UsageError
from schedopt.files import replacing, user_path
from schedopt.results.footprint import Footprint
from schedopt.results.placement import Placement
from schedopt.results.plan_record import PlanRecord
from schedopt.results.regret import Flip
from schedopt.schedule.directives import Directive
from schedopt.schedule.made_for import MadeFor

MAX_ENTRY_BYTES = 256 << 20
_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class CacheEntry:
    """A plan as it is kept."""

    record: PlanRecord
    directives: tuple[Directive, ...]
    made_for: MadeFor | None


class CacheFolder:
    """A folder of plans. It is made when the first plan is written, and may be deleted at any time."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if folder == "":
            raise UsageError("the cache's name is empty; name a folder")
        self._folder = user_path(folder)
        if files := [path for path in (self._folder, *self._folder.parents) if path.exists() and not path.is_dir()]:
            raise UsageError(f"cannot keep a cache in {folder}: {files[0]} is not a folder; name another")

    def read(self, key: Fingerprint) -> CacheEntry | None:
        """Returns the entry under `key`, or None if it is missing or damaged."""
        path = self._folder / f"{key.digest}.plan"
        try:
            if not path.is_file() or path.stat().st_size > MAX_ENTRY_BYTES:
                return None
            data = path.read_bytes()
            payload = data[_CHECKSUM_BYTES:]
            if data[:_CHECKSUM_BYTES] != _checksum(key, payload):
                return None
            entry = msgspec.msgpack.decode(payload, type=CacheEntry)
        except (OSError, msgspec.DecodeError):
            return None
        names, var_names = ({label: name for name, label in table.items()} for table in (key.labels, key.var_labels))
        return replace(entry, record=_with_names(entry.record, names, var_names))

    def write(self, key: Fingerprint, entry: CacheEntry) -> None:
        """Keeps `entry`. A folder that cannot be written costs only a warning, since the plan itself is sound."""
        try:
            payload = msgspec.msgpack.encode(
                replace(entry, record=_with_names(entry.record, key.labels, key.var_labels)), enc_hook=_plain
            )
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / f"{key.digest}.plan") as temporary:
                temporary.write_bytes(_checksum(key, payload) + payload)
        except (OSError, OverflowError, SchedoptError) as error:
            warnings.warn(f"the plan was not kept in {self._folder}: {error}", SchedoptWarning, stacklevel=2)


def _checksum(key: Fingerprint, payload: bytes) -> bytes:
    """Returns a hash of the key and the payload, so that an entry copied to another name counts as damaged."""
    return hashlib.sha256(key.digest.encode() + payload).digest()


def _plain(number: object) -> object:
    """Turns a NumPy scalar into a Python one."""
    return number.item()  # type: ignore[attr-defined]


def _with_names(record: PlanRecord, names: Mapping[str, str], var_names: Mapping[str, str]) -> PlanRecord:
    """Renames the buffers in each size case, and the Var of each loop level. All else already goes by labels."""

    def level(name: str) -> str:
        func, dot, var = name.rpartition(".")
        return func + dot + var_names.get(var, var)

    def footprint(item: Footprint) -> Footprint:
        return replace(
            item,
            work=round(item.work),
            case=renamed(item.case, names),
            lifetimes=tuple(replace(life, level=level(life.level)) for life in item.lifetimes),
            levels=tuple(replace(loop, name=level(loop.name)) for loop in item.levels),
        )

    def placements(items: tuple[Placement, ...]) -> tuple[Placement, ...]:
        return tuple(replace(item, level=level(item.level)) for item in items)

    return replace(
        record,
        before=footprint(record.before),
        after=footprint(record.after),
        stored=placements(record.stored),
        recomputed=placements(record.recomputed),
        cases=tuple(replace(item, case=renamed(item.case, names)) for item in record.cases),
        flips=tuple(
            Flip(renamed(flip.first, names), renamed(flip.second, names), renamed(flip.at, names))
            for flip in record.flips or ()
        ),
    )
