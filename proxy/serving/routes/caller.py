"""Makes a session's calls over HTTP, on one client's behalf."""

from collections.abc import AsyncIterator, Sequence

from proxy.config.schema import Upstream
from proxy.core.clients.base import ClientRequest
from proxy.core.model.upstream_call import Purpose, UpstreamCall
from proxy.serving.http.header_lists import without
from proxy.serving.http.upstream import Reply
from proxy.serving.routes import headers
from proxy.serving.routes.context import RequestContext


class Caller:
    """Knows where each call goes, and which of the client's headers go with it."""

    def __init__(
        self, context: RequestContext, request: ClientRequest, upstreams: Sequence[Upstream]
    ) -> None:
        """Only the first of `upstreams` gets the client's credentials. The others are fallbacks."""
        self.upstreams = {upstream.name: upstream for upstream in upstreams}
        self.query = context.query
        self.upload: AsyncIterator[bytes] | None = None  # forwarded in place of the request's body
        self._context = context
        self._request = request
        self._routed = upstreams[0]

    async def send(self, upstream: Upstream, call: UpstreamCall) -> Reply:
        context = self._context
        with_credentials = upstream is self._routed
        is_forwarded = call.purpose is Purpose.FORWARD
        request_headers = headers.to_upstream(
            context, upstream, with_credentials, new_body=not is_forwarded
        )
        if is_forwarded and self._request.api.own_route:
            # The session may have to read the reply, and knows only some encodings.
            request_headers = without(request_headers, b"accept-encoding")

        method = "POST"
        query = headers.query_to_upstream(context, self.query, with_credentials)
        if is_forwarded:
            method = context.request.method
        elif call.purpose is Purpose.LOOKUP:
            method = "GET"
            query = ""  # what it shows holds for all clients
        else:
            query = self._request.api.chat_query(query)

        url = upstream.endpoint.url_for(call.path or self._request.chat_path, query)
        body = self.upload if is_forwarded and self.upload else call.body
        return await context.services.client.send(upstream, method, url, request_headers, body)
