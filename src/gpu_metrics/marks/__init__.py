"""How a job's program tells its sampler of phases and progress. Users' programs import this."""
