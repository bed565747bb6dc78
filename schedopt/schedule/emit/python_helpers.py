"""The helpers that emitted Python may hold. They do as names.py, recompute.py and bridge/edge.py do."""

PLAIN_NAMES = r'''
def split_name(name, names):
    """The name less the $n that Halide adds to a repeated one, and that number."""
    stem, counter = re.fullmatch(r"(?s)(.+?)(?:\$([0-9]+))?", name).groups(0)
    return stem.replace("$", "_"), int(counter)
'''

GENERATED_NAMES = r'''
def split_name(name, names):
    """The name less the counters that Halide puts in it, and those counters."""
    stem, counter = re.fullmatch(r"(?s)(.+?)(?:\$([0-9]+))?", name).groups(0)
    if derived := re.fullmatch(r"(?s)(.+?)(_intm|_[0-9]+_d_def__)", stem):
        parent = derived[1]
        if counter and parent not in names:  # in adding a $n, Halide turned the parent's own into _n
            parent = re.sub(r"_([0-9]+)\Z", r"$\1", parent)
        label, counters = split_name(parent, names)
        return label + derived[2], [*counters, int(counter)]
    if made := re.fullmatch(r"(f(?=[0-9]+$)|lambda(?=_)|[pb](?=[0-9]+_[id]))_?([0-9]+)(_im|_d__|)(?:\$[0-9]+)?", name):
        return made[1] + made[3], [made[1] == "f", int(made[2])]
    return stem.replace("$", "_"), [0, int(counter)]
'''

FIND_FUNCS = '''
def all_funcs(pipeline):
    found = {}
    while True:
        try:
            func = pipeline.get_func(len(found))
        except hl.HalideError:
            return found
        found[func.name()] = func


def find_funcs(pipeline):
    """Each Func by its name. Those that share one are name#1of3, name#2of3, ... in the order they were made."""
    funcs, alike, found = all_funcs(pipeline), {}, {}
    for name in sorted(funcs, key=lambda name: split_name(name, funcs)):
        alike.setdefault(split_name(name, funcs)[0], []).append(funcs[name])
    for label, group in alike.items():
        for number, func in enumerate(group, start=1):
            full = f"{label}#{number}of{len(group)}" if len(group) > 1 else label
            found[full] = found[f"{label}#{number}"] = func
    return found
'''

HELPERS = {
    "rvar": """
def rvar(rvars, dimension):
    return next(each for each in rvars if each.name().endswith("$" + dimension))
""",
    "unnamed": r'''
def unnamed(stage, index):
    """The unnamed Vars of a stage's loops, in the order they were made."""
    listed = (hl.Stage(stage) if isinstance(stage, hl.Func) else stage).dump_argument_list()
    names = set(re.findall(r"(?<=[ .])([rv])([0-9]+)(?=[\s.])", listed))
    letter, number = sorted(names, key=lambda name: (name[0], int(name[1])))[index]
    return (hl.RVar if letter == "r" else hl.Var)(letter + number)
''',
    "callees": r'''
def calls(func, names):
    """Those of `names` that the definitions of `func` call, in the order that they appear."""
    exprs = list(func.values())
    for update in range(func.num_update_definitions()):
        exprs += [*func.update_args(update), *func.update_values(update)]
    text = " ".join(map(repr, exprs))
    found = {name: re.search(rf"[ (!)]{re.escape(name)}\(", text) for name in names if name != func.name()}
    return sorted(filter(found.get, found), key=lambda name: found[name].start())


def callees(func):
    funcs = all_funcs(hl.Pipeline(func))
    return [funcs[name] for name in calls(func, funcs)]
''',
    "inlined": '''
def inlined_names(pipeline):
    """The bindings cannot read a schedule, so this reads each compute level in Halide 21's serialized form."""
    data = hl.serialize_pipeline(pipeline)
    number = lambda at, size=4: int.from_bytes(data[at : at + size], "little", signed=True)
    follow = lambda at: at + number(at)
    field = lambda table, slot: follow(table + number(table - number(table) + 4 + 2 * slot, 2))
    text = lambda at: data[at + 4 : at + 4 + number(at)].decode()
    start = field(follow(0), 0)
    funcs = [follow(start + 4 + 4 * index) for index in range(number(start))]
    inlined = {text(field(func, 0)) for func in funcs if not text(field(field(field(func, 6), 1), 2))}
    return inlined - {output.name() for output in pipeline.outputs()}
''',
    "stored_callees": '''
def stored_callees(func, inlined, found):
    """The nearest, through the Funcs that are inlined."""
    for callee in callees(func):
        if found.setdefault(callee.name(), callee) is callee and callee.name() in inlined:
            stored_callees(callee, inlined, found)
    return [callee for name, callee in found.items() if name not in inlined]


def just_before(pipeline, func, reader):
    others = stored_callees(reader, inlined_names(pipeline), {})
    return [[other, func] for other in others if other.name() != func.name()]
''',
    "recompute": '''
def recompute(pipeline, *requests):
    """Clones each request's first Func for the others, through inlined Funcs. A number is an earlier request's copy."""
    inlined, readers = inlined_names(pipeline), {}
    funcs = {(name, None): func for name, func in all_funcs(pipeline).items()}  # by name, and which copy of it

    def link(key, source, reader, seen):
        """Notes what `key` reads on the way to `source`, and returns whether there is a way."""
        if key not in seen:
            seen[key] = False
            for callee in callees(funcs[key]):
                read = source if callee.name() == source[0] else (callee.name(), reader)
                funcs[read] = callee
                if read == source or (callee.name() in inlined and link(read, source, reader, seen)):
                    readers.setdefault(read[0], {}).setdefault(read, {})[key] = seen[key] = True
        return seen[key]

    def left_unread(name):
        """Halide fails on an unread Func that calls another, so an inlined one stands in for its own first copy."""
        copies = readers.get(name)
        if not copies or next(iter(copies)) in keys:
            return False
        callers = [key for key in funcs if key[1] is None or key in readers.get(key[0], ())]
        callers = {key for key in callers if calls(funcs[key], [name])}.difference(*copies.values())
        return all(copy is None and left_unread(caller) for caller, copy in callers)

    def made(key):
        """A Func can be cloned only once, so each further copy is a clone of the last."""
        copies = readers.pop(key[0], {}) if key[1] is not None else {}
        for index, copy in enumerate(copies):
            users = {user: made(user) for later in list(copies.values())[index:] for user in later}
            last = last if index else funcs[copy]
            funcs[copy] = last = last.clone_in(list(users.values())) if index or key[0] not in unread else last
        return funcs[key]

    keys = [(request[0].name(), index) for index, request in enumerate(requests)]
    for source, request in zip(keys, requests):
        for reader in request[1:]:
            key = keys[reader] if isinstance(reader, int) else (reader.name(), None)
            funcs.setdefault(key, reader)
            if not link(key, source, key, {}):
                raise ValueError(f"{key[0]} does not read {source[0]}, directly or through inlined Funcs")
    unread = set(filter(left_unread, readers))
    return [made(key) for key in keys]
''',
    "order": r'''
def order(pipeline, *chains):
    """Realizes each chain's Funcs in turn. Halide counts a call in an estimate as a dependency, but never runs it."""
    saved, never = hl.serialize_pipeline(pipeline), hl.Expr(0) == 1
    for first, then in (pair for chain in chains for pair in zip(chain, chain[1:])):
        call = first[(0,) * first.dimensions()]
        call = hl.cast(hl.Int(32), call[0] if first.outputs() > 1 else call)
        wrapper = rb"\0%b_(in_|clone|wrapper|global_wrapper)[^\0]*\$[0-9]+\0" % re.escape(first.name().encode())
        if re.search(wrapper, saved):
            relay = hl.Func("ordering_edge")  # the wrapper would capture a direct call
            relay[()] = call
            first.in_(relay)
            call = relay[()]
        call = hl.memoize_tag(call, hl.Expr(0))  # keeps it out of a memoized Func's cache key
        if then.dimensions() == 0:
            then.specialize(hl.select(never, call == 0, never))
            continue
        buffers = [buffer.parameter() for buffer in then.output_buffers()]
        low, extent = buffers[0].min_constraint_estimate(0), buffers[0].extent_constraint_estimate(0)
        then.set_estimate(then.args()[0], low, hl.select(never, call, extent if extent.defined() else 0))
        for buffer in buffers:
            buffer.set_extent_constraint_estimate(0, extent)
''',
}
