"""Written by `gpu-metrics install ondemand`. Passenger starts it as the user who is looking."""

from gpu_metrics.web.ondemand import load_application

application = load_application()
