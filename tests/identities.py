"""As much of an OIDC provider as Feast's servers ask for, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt


@contextmanager
def identity_provider():
    """Gives the `auth` of a server, and a function that gives a client's for some roles."""
    from cryptography.hazmat.primitives.asymmetric import rsa  # only slow tests have it

    key = rsa.generate_private_key(65537, 2048)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "only"}

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            links = dict.fromkeys(("authorization_endpoint", "token_endpoint"), f"{url}/unused")
            pages = {"/": links | {"jwks_uri": f"{url}/keys"}, "/keys": {"keys": [public]}}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(pages[self.path]).encode())

    def user(*roles):
        claims = {"preferred_username": "someone", "resource_access": {"feast": {"roles": roles}}}
        return {"type": "oidc", "token": jwt.encode(claims, key, "RS256", {"kid": "only"})}

    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        try:
            yield {"type": "oidc", "client_id": "feast", "auth_discovery_url": url}, user
        finally:
            server.shutdown()
