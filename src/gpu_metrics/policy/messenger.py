"""Tells owners what the policy has seen and will do, in their jobs' output and by mail."""

import time
from collections import defaultdict
from typing import Any, NamedTuple

from gpu_metrics.base.errors import Failure, describe, failure_told
from gpu_metrics.base.text import printable
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.notice import Notice
from gpu_metrics.policy.mailer import Mail, Mailer
from gpu_metrics.policy.settings import Policy
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.templating import fill
from gpu_metrics.schedulers.control import Control, RunningJob

_MAX_LINE_CHARS = 900


class Message(NamedTuple):
    job: RunningJob
    notice: Notice
    signal: str | None = None
    signal_at: float | None = None


class Delivery(NamedTuple):
    reached: list[str]
    faults: list[str]


def local_time(epoch_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(epoch_s))


class Messenger:
    def __init__(self, settings: Settings, policy: Policy, control: Control) -> None:
        self._templates = settings.templates_folder
        self._mailer, self._policy, self._control = Mailer(settings), policy, control

    def deliver(self, messages: list[Message]) -> list[Delivery]:
        """They are of one stage and one owner. Those for one address share a mail."""
        deliveries = [Delivery([], []) for _ in messages]
        by_address = defaultdict(list)
        for message, delivery in zip(messages, deliveries, strict=True):
            if message.notice["stage"] != "cancelled":
                with failure_told(delivery.faults.append):
                    self._control.tell(message.job, self._line(message))
                    delivery.reached.append("its output")
            with failure_told(delivery.faults.append):
                if addresses := self._addresses_of(message.job):
                    by_address[addresses].append((message, delivery))
        for addresses, group in by_address.items():
            try:
                self._mailer.send(self._mail(addresses, [message for message, _ in group]))
            except Failure as failure:
                for _, delivery in group:
                    delivery.faults.append(describe(failure))
            else:
                for _, delivery in group:
                    delivery.reached.extend(addresses)
        return deliveries

    def _addresses_of(self, job: RunningJob) -> tuple[str, ...]:
        try:
            mail_user = self._control.mail_user(job)
        except Failure:
            # The job may have gone, and its owner still has an address of her own.
            mail_user = None
        return self._mailer.addresses_of(job.user, mail_user)

    def _line(self, message: Message) -> str:
        text = self._fill("policy_line.txt.j2", [message])
        return " ".join(text.split()).encode("ascii", "backslashreplace").decode()[:_MAX_LINE_CHARS]

    def _mail(self, addresses: tuple[str, ...], messages: list[Message]) -> Mail:
        subject = " ".join(self._fill("policy_subject.txt.j2", messages).split())
        return Mail(addresses, printable(subject), self._fill("policy_mail.txt.j2", messages))

    def _fill(self, template: str, messages: list[Message]) -> str:
        jobs = list(map(_variables, messages))
        context = {
            "stage": messages[0].notice["stage"],
            "user": messages[0].job.user,
            "cluster": messages[0].job.cluster,
            "job": jobs[0],
            "jobs": jobs,
            "max_keep_s": self._policy.max_keep_s,
        }
        return fill(template, printable_throughout(context), self._templates)


def _variables(message: Message) -> dict[str, Any]:
    job, notice = message.job, message.notice
    return {
        "id": job.display_id,
        "name": job.name[:200],
        "scheduler": job.scheduler,
        "account": job.account,
        "partition": job.partition,
        "is_interactive": job.is_interactive,
        "cause": notice["cause"],
        "seen": notice["seen"],
        "signal": message.signal,
        "signal_at": message.signal_at and local_time(message.signal_at),
        "cancel_at": notice["cancel_at"] and local_time(notice["cancel_at"]),
    }
