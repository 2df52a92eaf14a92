#!/usr/bin/env python3
"""The mock model behind an OAuth login whose refresh tokens are single-use.

Tokens count up from 0, and only the newest are valid. Using a refresh token twice ends the login, as strict
providers do. Tests steer it with files in its directory:

  expired-N   access token N is refused
  stall       a refresh is not answered until this file is gone
  outage      a refresh is answered with 503, and uses no token up

It makes the file issued-N once it has issued tokens N.
"""

import base64
import json
import os
import threading
import time
from urllib.parse import parse_qsl

import mock_model


def jwt(claims, signature):
    def encode(part):
        return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")

    return f"{encode({'alg': 'RS256'})}.{encode(claims)}.{signature}"


class Handler(mock_model.Handler):
    lock = threading.Lock()
    generation = 0
    is_revoked = False

    def answer(self, path, body):
        if path.endswith("/oauth/token"):
            self.refresh(json.loads(body) if body.startswith("{") else dict(parse_qsl(body)))
        elif not self.is_logged_in():
            self.reply(401, '{"type":"error","error":{"type":"authentication_error","message":"token expired"}}')
        elif path.endswith("/wham/accounts/check"):
            routing = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
            self.reply(200, json.dumps({"accounts": [{"id": "account-1", "structure": "personal", **routing}]}))
        else:
            super().answer(path, body)

    def is_logged_in(self):
        is_newest = self.headers.get("Authorization", "").endswith(f"real-access-{Handler.generation}")
        return is_newest and not Handler.is_revoked and not os.path.exists(f"expired-{Handler.generation}")

    def refresh(self, request):
        is_down = os.path.exists("outage")
        while os.path.exists("stall"):
            time.sleep(0.01)
        if is_down:
            return self.reply(503, "{}")
        with Handler.lock:
            Handler.is_revoked |= request.get("refresh_token") != f"real-refresh-{Handler.generation}"
            if Handler.is_revoked:
                return self.reply(400, '{"error":"invalid_grant"}')
            Handler.generation += 1
            open(f"issued-{Handler.generation}", "w").close()
            access, refresh, identity = (f"real-{kind}-{Handler.generation}" for kind in ["access", "refresh", "id"])
        reply = {"access_token": access, "refresh_token": refresh, "expires_in": 3600, "scope": request.get("scope")}
        if "openai" in self.headers["Host"]:
            account = {"chatgpt_account_id": "account-1", "chatgpt_plan_type": "pro", "chatgpt_user_id": "user-1"}
            claims = {"exp": int(time.time()) + 3600, "https://api.openai.com/auth": account}
            reply |= {"access_token": jwt(claims, access), "id_token": jwt(claims, identity)}
        self.reply(200, json.dumps(reply))


if __name__ == "__main__":
    mock_model.main(Handler)
