"""Reads the prototype in the header that Halide writes, and adds the arena's declarations to that header."""

import re
from collections.abc import Collection, Sequence

from schedopt.errors import PipelineError
from schedopt.ir.arena import Arena
from schedopt.ir.expr import Type
from schedopt.ir.graph import Input

LARGEST_CONSTANT = 2**31 - 1  # Halide's functions return an int, so a larger size is returned by the header itself.
_PARAMETER = re.compile(r"\s*(.*?)(\w+)\s*(?:,|$)")
_SCALARS = {"float": Type("float", 32), "double": Type("float", 64), "bool": Type("uint", 1)}
_SCALARS |= {f"{code}{bits}_t": Type(code, bits) for code in ("int", "uint") for bits in (8, 16, 32, 64)}
_DECLARATIONS = """
#ifndef SCHEDOPT_{name}_ARENA_H
#define SCHEDOPT_{name}_ARENA_H

#include <stddef.h>

/* The size of the arena, and the alignment that its address must have. */
#define {macro}_ARENA_BYTES {bytes}u
#define {macro}_ARENA_ALIGNMENT {alignment}u
/* The stack bytes that a call needs on each thread: its frames as compiled, and an allowance for what they call. */
#define {macro}_STACK_BYTES {stack}u
/* The buffers in those frames, over all threads. A memory limit counts these and the arena. */
#define {macro}_STACK_BUFFER_BYTES {stack_buffers}u
/* The most threads that work at once in a parallel loop that has buffers in the arena. The pool may have any number. */
#define {macro}_ARENA_THREADS {threads}

#ifdef __cplusplus
extern "C" {{
#endif

{size_function}

/* Does what {name}() does, with its intermediate buffers in `arena`. It never calls halide_malloc.
 * The arena needs no initial contents, and keeps nothing between calls. Calls that run at once need one each.
 * Besides the codes of {name}(), it returns these, without calling halide_error:
 *   halide_error_code_host_is_null                 `arena` is null
 *   halide_error_code_unaligned_host_ptr           `arena` is not aligned
 *   halide_error_code_out_of_memory                `bytes` is less than {name}_arena_bytes()
 *   halide_error_code_buffer_allocation_too_large  the call is larger than planned; the outputs may be partly written
{notes} */
int {name}_in_arena(void *arena, size_t bytes, {parameters});

#ifdef __cplusplus
}}
#endif

#endif
"""


def parameters_of(header: str, name: str) -> str:
    """Returns the text between the parentheses of the function's prototype."""
    if not (found := re.search(rf"^int {re.escape(name)}\((.*)\);$", header, re.MULTILINE)):
        raise PipelineError(f"the header declares no function {name}; give the name that the generator was given")
    return found[1]


def inputs_in(parameters: str, used: Collection[Input], outputs: int) -> list[Input]:
    """Returns the inputs of a prototype, in order. One that the pipeline does not read gets a stand-in of its type."""
    by_c_name = {_c_name(item.name) + ("_buffer" if item.is_buffer else ""): item for item in used}
    inputs = []
    for kind, name in _PARAMETER.findall(parameters)[:-outputs]:
        if name != "__user_context":
            stand_in = Input(f"unread{name}", _SCALARS.get(kind.strip(), Type("handle", 64)), 0, False)
            inputs.append(by_c_name.get(name, stand_in))
    return inputs


def _c_name(name: str) -> str:
    spelled = re.sub(r"\W", lambda odd: {".": "_", "$": "__"}.get(odd[0], "___"), name, flags=re.ASCII)
    return "_" * name[0].isalpha() + spelled


def with_arena(header: str, name: str, arenas: Sequence[Arena], stack_bytes: int) -> str:
    """Returns the header with the arena's declarations at its end. With several targets, the largest figures count."""
    size = max(arena.bytes for arena in arenas)
    prototype = f"size_t {name}_arena_bytes(void)"
    notes = dict.fromkeys(re.sub(r"[^\w ,;.()']", "_", note) for arena in arenas for note in arena.notes)
    return header + _DECLARATIONS.format(
        name=name,
        macro=name.upper(),
        bytes=size,
        alignment=max(arena.alignment for arena in arenas),
        stack=stack_bytes,
        stack_buffers=max(arena.stack_bytes for arena in arenas),
        threads=max(arena.threads for arena in arenas),
        size_function=f"{prototype};"
        if size <= LARGEST_CONSTANT
        else f"static inline {prototype} {{ return {size}u; }}",
        notes="".join(f" * Note: {note}.\n" for note in notes),
        parameters=parameters_of(header, name),
    )
