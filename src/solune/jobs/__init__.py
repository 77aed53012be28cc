"""What every command over footage shares. A command is a computation on arrays, and a thin job around it.

- `options`: the shared options, each declared once for Python and the command line.
- `job`: `Job`, which applies them. It opens the footage, loads the estimator and reports progress.
- `outputs`: the overwrite policy, and `OutputTransaction`, which locks, stages, resumes and commits output files.
- `manifest`, `fingerprints`: what decides whether a run may resume another. `migrations` reads older formats.
- `sharding`, `process_group`: one job across the processes of torchrun.
- `flow`: the job behind `solune flow`.
"""
