"""python -m gpu_metrics.sampler FOLDER"""

import sys

from gpu_metrics.sampler.loop import main

main(sys.argv[1])
