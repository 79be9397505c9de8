"""python -m gpu_metrics.sampler FOLDER"""

import sys

from gpu_metrics.sampler.start import main

main(sys.argv[1])
