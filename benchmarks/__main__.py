"""Run the benchmarks named, or all but the soak."""

import sys
from importlib import import_module

for name in sys.argv[1:] or ("reports", "scrapes", "scale", "clearml_reads", "agent_cost", "pilots", "globus"):
    import_module(f"benchmarks.{name}").main()
