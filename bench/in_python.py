"""One aggregation for wide.py: `in_python.py python|flower RULE OPTIONS OUTPUT FILE...`.

It saves the result's first tensor, and prints the CPU time without that of imports and files.
"""

import json
import sys
import time

import hushsum
import numpy as np
from safetensors.numpy import load_file


def main() -> None:
    way, rule, spelled, output, *files = sys.argv[1:]
    options, updates = json.loads(spelled), [list(load_file(file).values()) for file in files]
    if way == "flower":
        from hushsum.flower import Mod, Workflow
        from memory_grid import one_round

        model = [np.zeros_like(tensor) for tensor in updates[0]]
        value, cpu_s = one_round(Workflow(rule=rule, **options), Mod(simulation=True), updates, model)
    else:
        started = time.process_time()
        value = hushsum.simulate(rule, updates, **options).value
        cpu_s = time.process_time() - started
    np.save(output, value[0])
    print(json.dumps({"cpu_s": cpu_s}))


if __name__ == "__main__":
    main()
