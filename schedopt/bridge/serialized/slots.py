"""Where each fact lies in a pipeline that Halide 21 has serialized: the one table of the slots that we use.

A FlatBuffer record is a row of numbered slots. Each line below is one kind of record, and skips the slots that we
never touch. An Expr takes two slots, its kind and then its node, and is named here by the first.
"""

# The whole pipeline. FUNC_NAMES runs parallel to FUNCS. A Parameter that an Expr mentions is only described, under
# EXTERNAL_PARAMETERS; the others, which are mostly output buffers, are saved with their constraints.
FUNCS, OUTPUT_NAMES, FUNC_NAMES, INTERNAL_PARAMETERS, EXTERNAL_PARAMETERS, BUFFERS = 0, 1, 4, 5, 6, 7
HALIDE_VERSION, FORMAT_VERSION = 8, 9
REQUIREMENTS, REQUIREMENT_CONDITION = 2, 0  # the assertions that add_requirement made, and the condition of one

# A Func.
FUNC_NAME, FUNC_ORIGIN, FUNC_TYPES, FUNC_ARGS, FUNC_SCHEDULE, PURE_STAGE, UPDATE_STAGES = 0, 1, 2, 5, 6, 7, 8
DEBUG_FILE, OUTPUT_BUFFERS, EXTERN_ARGUMENTS, EXTERN_NAME = 9, 10, 11, 12
TRACE_FLAGS = (17, 18, 19)
ARGUMENT_KIND, ARGUMENT_FUNC, ARGUMENT_EXPR = 0, 1, 3  # one argument of an extern stage

# The part of a schedule that concerns a whole Func.
STORE_LEVEL, COMPUTE_LEVEL, HOIST_LEVEL, STORAGE_DIMS, BOUNDS, ESTIMATES, WRAPPERS = 0, 1, 2, 3, 4, 5, 6
MEMORY_TYPE, IS_MEMOIZED, IS_ASYNC, RING_BUFFER, EVICTION_KEY = 7, 8, 9, 10, 12
LEVEL_FUNC, LEVEL_STAGE, LEVEL_VAR, LEVEL_IS_RVAR, LEVEL_IS_LOCKED = 0, 1, 2, 3, 4
STORAGE_VAR, STORAGE_SETTINGS = 0, (1, 3, 5)  # the Exprs of align_storage, bound_storage and fold_storage
RANGE_VAR, RANGE_MIN, RANGE_EXTENT = 0, 1, 3  # a bound, an estimate or an RVar
WRAPPER_READER, WRAPPER_FUNC = 0, 1

# A stage, and the part of a schedule that concerns it.
STAGE_PREDICATE, STAGE_VALUES, STAGE_ARGS, STAGE_SCHEDULE, SPECIALIZATIONS = 1, 3, 5, 7, 8
SPECIALIZATION_CONDITION, SPECIALIZATION_STAGE = 0, 2
RVARS, SPLITS, LOOPS, PREFETCHES, FUSED_WITH, FUSED_PAIRS, IS_TOUCHED = 0, 1, 2, 3, 4, 5, 6
RACE_FLAGS = (7, 8, 9)  # set by allow_race_conditions and atomic
FUSED_LEVEL = 0
SPLIT_OLD, SPLIT_OUTER, SPLIT_INNER, SPLIT_FACTOR, SPLIT_TAIL, SPLIT_KIND = 0, 1, 2, 3, 6, 7
LOOP_VAR, LOOP_KIND, LOOP_DEVICE, LOOP_VAR_KIND, LOOP_SLOT_COUNT = 0, 1, 2, 3, 5
PREFETCHED_INPUT = 6

# Inputs, outputs and embedded Buffers.
INPUT_IS_BUFFER, INPUT_TYPE, INPUT_DIMENSIONS, INPUT_NAME = 0, 1, 2, 3
PARAMETER_NAME, PARAMETER_ALIGNMENT, PARAMETER_CONSTRAINTS = 4, 5, 6
CONSTRAINT_MIN, CONSTRAINT_EXTENT, CONSTRAINT_STRIDE = 0, 2, 4
BUFFER_NAME, BUFFER_TYPE, BUFFER_DIMS, BUFFER_PIXELS = 1, 2, 4, 5
DIM_MIN, DIM_EXTENT, DIM_STRIDE = 0, 1, 2
TYPE_CODE, TYPE_BITS = 0, 1

# The nodes of an Expr. An operator, a cast or a select begins with its operands.
OPERANDS, CAST_TYPE = (0, 2, 4), 2
LITERAL_VALUE, LITERAL_TYPE = 0, 1
VARIABLE_NAME, VARIABLE_TYPE, VARIABLE_PARAMETER, VARIABLE_BUFFER = 0, 1, 2, 3
CALL_NAME, CALL_ARGS, CALL_KIND, CALL_FUNC, CALL_ELEMENT, CALL_TYPE = 0, 1, 3, 4, 5, 8
LET_NAME, LET_VALUE, LET_BODY = 0, 1, 3
