"""Which Slurm cluster this process asks about."""

import os


def choose_cluster(name: str | None = None) -> None:
    """By default as Slurm's own commands do, unless that would be several."""
    # Imported only now: most commands never ask Slurm.
    from gpu_metrics.schedulers.slurm.client.commands import use_cluster

    name = name or os.environ.get("SLURM_CLUSTERS", "")
    use_cluster(name.lower() if is_one_cluster(name) else None)


def is_one_cluster(name: str) -> bool:
    return name.lower() not in ("", "all") and "," not in name
