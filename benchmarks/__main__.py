"""Runs every benchmark in turn, and exits with 1 if any target is missed.

python -m benchmarks [FOLDER_OF_GRAPHS]
"""

import subprocess
import sys

from benchmarks.tables import finish, progress

GRAPHS = sys.argv[1:]
BENCHMARKS = {
    "experts": [],
    "built_ins": [],
    "time_ratio": [],
    "tuning": [],
    "fit_cost_model": [],
    "recompute": [],
    "scaling": [],
    "isolation": [],
    "plan_cache": [],
    "locality": [],
    "order_search": GRAPHS,
    "graph_recompute": GRAPHS,
    "numpy_functions": [],
    "large_image": [],
    "large_files": [],
    "streaming": [],
    "arena": [],
    "random_pipelines": [],
    "arm": [],
    "gpu_memory": [],
    "gpu_targets": [],
}

missed = []
for number, (name, arguments) in enumerate(BENCHMARKS.items(), start=1):
    progress(f"[{number}/{len(BENCHMARKS)}] {name}")
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=False).returncode:
        missed.append(name)
finish(missed)
