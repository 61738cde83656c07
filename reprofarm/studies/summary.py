"""What a study says of one trial's runs."""

from reprofarm.scenario.changes import describe_change
from reprofarm.store.results import Results
from reprofarm.store.summary import PassedOver, Probing, Summary
from reprofarm.studies.tally import RunCounts
from reprofarm.verdict.evidence import Exchange
from reprofarm.verdict.rates import rate_of


def summarize(tally: RunCounts, store: Results, passed_over: tuple[PassedOver, ...] = ()) -> Summary:
    telling = tally.telling
    log = store.log_path(telling)
    return Summary(
        scenario=telling.scenario,
        setup=telling.setup,
        stand_in=telling.stand_in,
        id=telling.id,
        verdict=telling.verdict,
        reason=telling.reason,
        runs=tally.runs,
        seen=tally.seen,
        errors=tally.count("error"),
        rate=rate_of(tally.seen, tally.runs) if tally.runs else None,
        failure=telling.failure,
        runner=telling.runner,
        node=telling.node,
        devices=telling.devices,
        driver=telling.driver,
        log=str(log) if log else None,
        failure_line=telling.failure_line,
        change=describe_change(telling.change) if telling.change else None,
        assumed=telling.assumed,
        warnings=tuple(dict.fromkeys(warning for result in tally.results for warning in result.warnings)),
        passed_over=passed_over,
        kernel_lines=telling.evidence.kernel_lines if telling.evidence else (),
        probes=_probing(telling.evidence.exchanges) if telling.evidence else None,
        caches=telling.caches,
        image=telling.environment.image if telling.environment else None,
        built=bool(telling.environment and telling.environment.built),
        drift=telling.drift,
        timings=telling.timings,
        results=tuple(result.id for result in tally.results),
    )


def _probing(exchanges: tuple[Exchange, ...]) -> Probing | None:
    seconds = sorted(exchange.seconds for exchange in exchanges)
    passed = sum(exchange.problem is None for exchange in exchanges)
    return Probing(len(seconds), passed, seconds[len(seconds) // 2], seconds[-1]) if seconds else None
