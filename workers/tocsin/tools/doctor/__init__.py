"""`tocsin doctor`: checks a worker's dependencies. It changes no data and sends no message to any destination."""

from concurrent.futures import ThreadPoolExecutor

from tocsin.config.settings import Settings
from tocsin.tools.doctor import network_checks, route_checks, service_checks
from tocsin.tools.doctor.result import CheckResult


def run_checks(settings: Settings) -> list[CheckResult]:
    """Run the checks concurrently, because each unreachable host costs a timeout."""
    checks = (
        service_checks.check_database(settings),
        service_checks.check_kafka(settings),
        service_checks.check_models(settings),
        route_checks.check_routes(settings),
        network_checks.check_decoders(),
        network_checks.check_files(settings),
        network_checks.check_security(settings),
        network_checks.check_connectivity(settings),
    )
    with ThreadPoolExecutor(len(checks)) as executor:
        # Each check is a generator, so it runs in the thread that iterates it.
        return [result for results in executor.map(lambda check: list(check), checks) for result in results]
