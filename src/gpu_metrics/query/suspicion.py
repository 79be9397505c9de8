"""Weighs the signs on each node and GPU against how much it ran, and against the other nodes.

The unit of weight is a user, not a run: a program that causes a sign causes it every time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, get_args

from gpu_metrics.base import units
from gpu_metrics.model.suspect import LEVELS, MAX_JOBS, Level, Suspect
from gpu_metrics.query.signs import Kind, Sign, described, run_count, user_count

# A program can cause these on sound hardware, so every node has some.
_BY_CHANCE: tuple[Kind, ...] = ("low_clock", "slow", "slow_first")
# The share of users taken to cause one of them, where the other nodes show less.
_LEAST_USUAL_SHARE = 0.02
# A level's least number of users, and how many sound nodes may be expected to reach it.
_BARS: tuple[tuple[Level, int, float], ...] = (("suspect", 3, 0.05), ("watch", 2, 0.5))
# So that the bars are not lower in a tiny cluster.
_LEAST_NODES = 10
_LEAST_HOT_SHARE = 0.1


class Unit(NamedTuple):
    """A node or one GPU, with its work in the period."""

    cluster: str
    node: str
    uuid: str | None
    model: str | None
    runs: int
    users: int
    gpu_hours: float
    signs: list[Sign]


class _Finding(NamedTuple):
    level: Level
    signs: list[Sign]  # of one kind
    caveat: str = ""


class _Usual(NamedTuple):
    """How often a kind of sign shows on the sound nodes of one model."""

    users_with_sign: int
    users: int

    def share_without(self, users_with_sign: int, users: int) -> float:
        """With few other nodes to go by, it is near one in ten."""
        share = (self.users_with_sign - users_with_sign + 1) / (self.users - users + 10)
        return max(share, _LEAST_USUAL_SHARE)


def ranked(nodes: list[Unit], gpus: list[Unit] | None = None) -> list[Suspect]:
    """The nodes, or the GPUs if they are given, the most suspect first."""
    levels = {kind: _levels_beyond_chance(nodes, kind) for kind in _BY_CHANCE}
    by_place = {(node.cluster, node.node): number for number, node in enumerate(nodes)}
    judged = []
    for unit in nodes if gpus is None else gpus:
        number = by_place[unit.cluster, unit.node]
        of_node = {kind: levels[kind][number] for kind in _BY_CHANCE}
        judged.append((unit, _findings(unit, nodes[number], of_node)))
    judged.sort(key=lambda pair: _rank(*pair))
    return [_row(unit, findings) for unit, findings in judged]


def _of_kind(unit: Unit, kind: Kind) -> list[Sign]:
    return [sign for sign in unit.signs if sign.kind == kind]


def _believed(signs: list[Sign]) -> list[Sign]:
    """What a user could have forged needs a second user who says the same."""
    supplied = [sign for sign in signs if sign.seen.evidence["is_user_supplied"]]
    if user_count(supplied) != 1:
        return signs
    return [sign for sign in signs if not sign.seen.evidence["is_user_supplied"]]


def _levels_beyond_chance(nodes: list[Unit], kind: Kind) -> list[Level]:
    counts = [user_count(_believed(_of_kind(node, kind))) for node in nodes]
    alike = defaultdict(list)
    for number, node in enumerate(nodes):
        alike[node.cluster, node.model].append(number)
    levels: list[Level] = ["none"] * len(nodes)
    for sound in alike.values():
        # A sick node raises the usual share, and would hide one that is less sick.
        while True:
            usual = _Usual(sum(counts[n] for n in sound), sum(nodes[n].users for n in sound))
            for n in sound:
                share = usual.share_without(counts[n], nodes[n].users)
                levels[n] = _level_at(counts[n], nodes[n].users, share, len(nodes))
            if all(levels[n] != "suspect" for n in sound):
                break
            sound[:] = [n for n in sound if levels[n] != "suspect"]
    return levels


def _level_at(users_with_sign: int, users: int, usual_share: float, node_count: int) -> Level:
    if users_with_sign < 2 * usual_share * users:
        return "none"
    chance = _chance_of_at_least(users_with_sign, users, usual_share)
    for level, least_users, most_nodes in _BARS:
        if users_with_sign >= least_users and chance * max(node_count, _LEAST_NODES) <= most_nodes:
            return level
    return "none"


def _chance_of_at_least(hits: int, tries: int, share: float) -> float:
    """The binomial tail, in logarithms, since a node may have had thousands of users."""
    return sum(
        math.exp(
            math.lgamma(tries + 1)
            - math.lgamma(count + 1)
            - math.lgamma(tries - count + 1)
            + count * math.log(share)
            + (tries - count) * math.log1p(-share)
        )
        for count in range(hits, tries + 1)
    )


def _findings(unit: Unit, node: Unit, levels_of_node: dict[Kind, Level]) -> list[_Finding]:
    findings = []
    for kind in get_args(Kind):
        signs = _of_kind(unit, kind)
        believed = _believed(signs)
        if believed and kind in _BY_CHANCE:
            findings.append(_chance_finding(believed, _of_kind(node, kind), levels_of_node[kind]))
        elif believed:
            findings.append(_Finding(_driver_level(believed, unit), believed))
        if len(believed) < len(signs):
            doubted = [sign for sign in signs if sign.seen.evidence["is_user_supplied"]]
            caveat = "One user supplied those figures, and no other confirms them."
            findings.append(
                _Finding("none" if kind in _BY_CHANCE else "unconfirmed", doubted, caveat)
            )
    counted = [finding for finding in findings if finding.level != "none"]
    return sorted(counted, key=lambda finding: LEVELS.index(finding.level)) or findings


def _driver_level(signs: list[Sign], unit: Unit) -> Level:
    if signs[0].kind == "error":
        return "faulty"
    is_common = user_count(signs) >= max(2, _LEAST_HOT_SHARE * unit.users)
    return "suspect" if signs[0].kind == "heat" and is_common else "watch"


def _chance_finding(signs: list[Sign], on_node: list[Sign], node_level: Level) -> _Finding:
    """A GPU shares its node's level only if it has most of the node's witnesses."""
    users = user_count(signs)
    if users == 1:
        return _Finding("none", signs, "One user's program can do that by itself.")
    is_first = signs[0].kind == "slow_first"
    stands_out = node_level == "suspect" if is_first else node_level != "none"
    if not stands_out or 2 * users < user_count(_believed(on_node)):
        return _Finding("none", signs, "That does not stand out from the others.")
    if is_first:
        return _Finding("watch", signs, "Many programs give their first GPU more to do.")
    _, least_users, _ = _BARS[0]
    return _Finding(node_level if users >= least_users else "watch", signs)


def _signs_of(findings: Iterable[_Finding]) -> list[Sign]:
    return [sign for finding in findings for sign in finding.signs]


def _rank(unit: Unit, findings: list[_Finding]) -> tuple[object, ...]:
    level = findings[0].level if findings else "none"
    users = user_count(_signs_of(each for each in findings if each.level == level != "none"))
    # One more in the divisor puts 9 users of 10 before 2 of 2.
    share = users / (unit.users + 1)
    return LEVELS.index(level), -share, unit.cluster, unit.node, unit.uuid or ""


def _row(unit: Unit, findings: list[_Finding]) -> Suspect:
    signs = sorted(_signs_of(findings), key=lambda sign: sign.seen.end, reverse=True)
    return Suspect(
        cluster=unit.cluster,
        node=unit.node,
        uuid=unit.uuid,
        model=unit.model,
        level=findings[0].level if findings else "none",
        runs=unit.runs,
        users=unit.users,
        gpu_hours=round(unit.gpu_hours, 4),
        error_runs=run_count(_of_kind(unit, "error") + _of_kind(unit, "link_error")),
        hot_runs=run_count(_of_kind(unit, "heat")),
        low_clock_runs=run_count(_of_kind(unit, "low_clock")),
        slow_runs=run_count(_of_kind(unit, "slow") + _of_kind(unit, "slow_first")),
        last_seen=signs[0].seen.end if signs else None,
        evidence=[_sentences(unit, finding) for finding in findings],
        jobs=list(dict.fromkeys(sign.seen.job for sign in signs))[:MAX_JOBS],
    )


def _sentences(unit: Unit, finding: _Finding) -> str:
    where = "" if unit.uuid or finding.level == "none" else _where(finding.signs)
    said = (described(finding.signs, unit.runs, unit.users), where, finding.caveat)
    return " ".join(filter(None, said))


def _where(signs: list[Sign]) -> str:
    by_gpu = defaultdict(list)
    for sign in signs:
        by_gpu[units.short_uuid(sign.seen.uuid)].append(sign)
    most = max(map(user_count, by_gpu.values()))
    main = sorted(name for name, own in by_gpu.items() if 2 * user_count(own) >= most)
    if len(main) > 2:
        return f"Seen on {len(by_gpu)} of its GPUs."
    return f"{'Seen' if len(main) == len(by_gpu) else 'Mostly seen'} on {' and '.join(main)}."
