from gpu_metrics.model.peers import peer_groups

__all__ = ["peer_groups"]
