"""python -m gpu_metrics.sampler FOLDER"""

import sys
from pathlib import Path

from gpu_metrics import log
from gpu_metrics.sampler.control import Control
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.loop import sample

with log.failure_logged(f"the sampler of {sys.argv[1]} stopped"):
    sample(SamplerFolder(Path(sys.argv[1])), Control())
