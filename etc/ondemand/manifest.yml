# Written by `gpu-metrics install ondemand`, which keeps your edits.
name: GPU Jobs
category: Jobs
icon: fas://microchip
new_window: true
description: What each of your jobs did with its GPUs, and what to change.
