from gpu_metrics.model.clocks import add_clock_figures

__all__ = ["add_clock_figures"]
