"""Prints the benchmarks as a Markdown table. Arguments pick some by name."""

import sys
import warnings

import every_statistic
import lifetime
import offline
import online
import quality
import refresh
import release
import scale
import streaming
import tools

MODULES = offline, online, release, tools, scale, every_statistic
MODULES += lifetime, quality, streaming, refresh
BENCHMARKS = {
    name.removeprefix("run_"): function
    for module in MODULES
    for name, function in vars(module).items()
    if name.startswith("run_")
}
ON_REQUEST = ("scale", "spark", "schemes", "lifetime", "quality", "hourly", "corrections")
ON_REQUEST += ("follow", "chargebacks")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"No benchmark {', '.join(unknown)}. Pick from: {', '.join(BENCHMARKS)}.")
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or [name for name in BENCHMARKS if name not in ON_REQUEST]:
        BENCHMARKS[name]()
