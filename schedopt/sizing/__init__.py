"""Works out the sizes, Params and threads that a pipeline is planned for."""
