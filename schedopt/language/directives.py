"""The directives that a schedule is made of. Applying, printing and emitting all read this one table."""

from dataclasses import dataclass, field

# What each argument is. A trailing ? marks an optional one, and * any number.
#   func: a Func's label;  var: a loop of this stage;  new: a loop that the directive makes
#   loop: a loop of the Func named just before;  int: a number;  tail, memory: a member of Halide's enum
SIGNATURES: dict[str, tuple[str, ...]] = {
    "compute_root": (),
    "compute_inline": (),
    "compute_at": ("func", "loop"),
    "store_root": (),
    "store_at": ("func", "loop"),
    "hoist_storage": ("func", "loop"),
    "store_in": ("memory",),
    "fold_storage": ("var", "int"),
    "align_storage": ("var", "int"),
    "reorder_storage": ("var*",),
    "bound": ("var", "int", "int"),
    "align_bounds": ("var", "int", "int?"),
    "split": ("var", "new", "new", "int", "tail?"),
    "fuse": ("var", "var", "new"),
    "reorder": ("var*",),
    "parallel": ("var",),
    "serial": ("var",),
    "vectorize": ("var",),
    "unroll": ("var",),
    "atomic": (),
    "never_partition": ("var*",),
    "never_partition_all": (),
    "unscheduled": (),
    "gpu_blocks": ("var*",),
    "gpu_threads": ("var*",),
    "gpu_single_thread": (),
    # These give a label, `result`, to a new Func, or to the wrapper or clone that the pipeline already has.
    "in_": ("func*",),
    "clone_in": ("func*",),
    "rfactor": ("var", "new"),
    # `order` stands alone, with no Func before it.
    "order": ("func*",),
    "after": ("func",),
    "after_unwrapped": ("func",),  # for a Func that has wrappers, which would capture a plain edge
}
ORDERING = ("order", "after", "after_unwrapped")


@dataclass(frozen=True)
class Directive:
    func: str
    name: str
    args: tuple[str | int, ...] = ()
    stage: int = 0  # 0 is the pure definition, 1 is update(0)
    result: str = ""
    line: int = field(default=0, compare=False)

    def kinds(self) -> list[str]:
        """The kind of each argument given."""
        signature = SIGNATURES[self.name]
        return [signature[min(index, len(signature) - 1)].rstrip("?*") for index in range(len(self.args))]

    def funcs(self) -> list[str]:
        """Every Func that it mentions."""
        named = [str(arg) for arg, kind in zip(self.args, self.kinds(), strict=True) if kind == "func"]
        return [self.func, *named] if self.func else named
