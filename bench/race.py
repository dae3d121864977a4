"""Races hushsum against its peers on the same inputs, and checks every result. It runs on Linux.

    python bench/race.py                 # installs the peers, builds everything, and runs all races
    python bench/race.py mean prio       # only these

Results are kept in target/bench/race.json. Once that has all races, each run rewrites the table in
docs/performance.md and the plot docs/race.svg.
"""

import json
import time
from dataclasses import asdict

import setting
from command import ROOT


def main() -> None:
    args = setting.enter(__doc__)
    # These need the environment.
    from races import RACES, Result
    from races.display import plot, table

    kept = setting.SCRATCH / "race.json"
    kept.parent.mkdir(parents=True, exist_ok=True)
    names = setting.chosen(args.names, RACES)
    stored = json.loads(kept.read_text()) if args.names and kept.exists() else {}
    for name in names:
        started, results = time.monotonic(), RACES[name]()
        print(f"\n{name}, in {time.monotonic() - started:.0f} s\n{table(results)}", flush=True)
        stored[name] = [asdict(result) for result in results]
        kept.write_text(json.dumps(stored, indent=1))
    if stored.keys() >= RACES.keys():
        results = [Result(**result) for name in RACES for result in stored[name]]
        setting.publish("race", f"{table(results)}\n\nMeasured on {setting.machine()}.")
        plot(results, ROOT / "docs" / "race.svg")


if __name__ == "__main__":
    main()
