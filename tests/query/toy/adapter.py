import re

from gpu_metrics.schedulers.api import JobName, Scheduler


class Toy(Scheduler):
    name = "toy"
    title = "Toy"
    job_id_variables = ("TOY_JOB",)

    def parse_name(self, text):
        found = re.fullmatch(r"T([0-9]+)", text)
        return JobName(found[1]) if found else None

    def display_id(self, raw_id):
        return f"T{raw_id}"


SCHEDULER = Toy()
