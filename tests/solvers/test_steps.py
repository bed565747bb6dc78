from schedopt.solvers.steps import Buffer, Step, StepProblem, live_bytes, peak_bytes


def test_a_buffer_lives_from_its_writer_to_its_last_reader():
    problem = StepProblem((Step(),) * 4, (Buffer(1, 0, (1, 2)), Buffer(10, 1, (3,))))
    assert live_bytes(problem, [0, 1, 2, 3]) == [1, 11, 11, 10]
    assert live_bytes(problem, [0, 2, 1, 3]) == [1, 1, 11, 10]


def test_scratch_and_unread_buffers_last_one_step_and_kept_ones_to_the_end():
    problem = StepProblem((Step(scratch=100), Step(), Step()), (Buffer(1, 0), Buffer(10, 0, (1,), kept=True)))
    assert live_bytes(problem, [0, 1, 2]) == [111, 10, 10]


def test_a_reader_takes_the_latest_copy():
    problem = StepProblem((Step(),) * 4, (Buffer(5, 0, (1, 3)), Buffer(7, 2)))
    assert peak_bytes(problem, [0, 1, 2, 3]) == 12
    assert live_bytes(problem, [0, 1, 2, 0, 3]) == [5, 5, 7, 5, 5]


def test_no_steps():
    assert peak_bytes(StepProblem((), ()), []) == 0
