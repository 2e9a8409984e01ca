"""Chooses the provider, finds its address and its key, and gives each session its model."""

from harness_core.api import (
    MODEL,
    MODEL_MENU,
    POLICY,
    REQUEST,
    SECRET_ENV,
    SESSION_START,
    HarnessError,
    ModelCall,
    Next,
    Plugin,
    Reply,
    Scope,
    Session,
    suggest,
)
from harness_core.providers import routes
from harness_core.providers.choice import ChosenModel
from harness_core.providers.config import Config
from harness_core.providers.endpoint import Endpoint
from harness_core.providers.network import parse_url


def apply(scope: Scope, config: Config) -> None:
    named = (config.name or "").strip().lower() or (routes.COMPATIBLE if config.base_url else None)
    if named and named not in routes.PROVIDERS:
        raise ValueError(f"there is no provider {named!r}; {suggest(named, routes.PROVIDERS)}")
    if config.base_url and not parse_url(config.base_url):
        raise ValueError("the base URL is malformed; give --base-url like http://localhost:8000/v1")
    routes.parse_headers(config.headers, "--header")
    command = None
    if config.key_command:
        from harness_core.providers.key_command import KeyCommand

        command = KeyCommand(config.key_command, config.key_seconds)

    endpoints: dict[tuple[str, str], Endpoint] = {}

    def endpoint_for(provider: str, model: str) -> Endpoint:
        """Made on first use, so that `serve` stays up to tell its parent what is missing."""
        route = routes.route_to(provider, model)
        kind = route.wire, model if route.path else ""  # only such a path holds the model's name
        if kind not in endpoints:
            endpoints[kind] = Endpoint(provider, model, config, command)
            scope.effects.push_async_callback(endpoints[kind].aclose)
        return endpoints[kind]

    async def provide_model(session: Session) -> None:
        if command:
            policy_for = scope.find(POLICY)
            writable = policy_for(session.cwd).writable if policy_for else ()
            command.keep_out_of([session.cwd, *writable])
            if not (named or routes.chosen_clouds()):
                raise HarnessError("config", "--key-command needs --provider or --base-url")
        model = ChosenModel(session, named or routes.provider_with_a_key(), config, endpoint_for)
        session.scope.provide(MODEL, model)
        session.scope.provide(MODEL_MENU, model)

    for variable in routes.secret_variables():
        scope.add(SECRET_ENV, variable)
    scope.add(SESSION_START, provide_model)
    if config.cache_refresh_seconds:
        scope.add(REQUEST, _keep_cache_alive)


async def _keep_cache_alive(call: ModelCall, proceed: Next[ModelCall, Reply]) -> Reply:
    model = call.turn.scope.get(MODEL)
    if not (isinstance(model, ChosenModel) and model.is_claude):
        return await proceed(call)
    from harness_core.providers.cache_refresh import refresh_between_requests

    return await refresh_between_requests(model, call, proceed)


PLUGIN = Plugin(apply, Config, provides=(MODEL,))
