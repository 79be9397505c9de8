"""The long names of the options of sbatch that say what a job asks for."""

LONG_NAMES = {
    "-N": "--nodes",
    "-n": "--ntasks",
    "-c": "--cpus-per-task",
    "-G": "--gpus",
    "-t": "--time",
    "-p": "--partition",
    "-q": "--qos",
    "-w": "--nodelist",
    "-x": "--exclude",
    "-C": "--constraint",
}
