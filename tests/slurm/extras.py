"""What the plain test cluster lacks, for `Cluster.changed`: a node's Gres= and gres.conf."""

# Slurm regroups the interleaved Types.
TYPED_GPUS = [
    "Name=gpu Type=a100 File=/dev/nvidia1",
    "Name=gpu Type=h100 File=/dev/nvidia3",
    "Name=gpu Type=a100 File=/dev/nvidia4",
    "Name=gpu Type=h100 File=/dev/nvidia5",
]
TYPES = {"node2": ("gpu:a100:2,gpu:h100:2", TYPED_GPUS)}
SHARDS = {"node2": ("gpu:a100:2,gpu:h100:2,shard:16", [*TYPED_GPUS, "Name=shard Count=16"])}
CAP = "/dev/nvidia-caps/nvidia-cap"
SLICES_AND_MPS = {
    "node3": (
        "gpu:a100:2,gpu:3g.40gb:2,mps:100",
        [
            "Name=gpu Type=a100 File=/dev/nvidia[0,2]",
            f"Name=gpu Type=3g.40gb MultipleFiles=/dev/nvidia1,{CAP}147,{CAP}148",
            f"Name=gpu Type=3g.40gb MultipleFiles=/dev/nvidia1,{CAP}165,{CAP}166",
            "Name=mps Count=100 File=/dev/nvidia0",
        ],
    )
}
