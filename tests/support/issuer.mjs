// oidc-provider on loopback. A POST to /control replaces its configuration, or makes it fail.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import Provider from "oidc-provider";

const port = Number(process.argv[1]);
const LOGIN = '<!doctype html><link rel="icon" href="data:,"><form><input name="login" autofocus></form>';
let provider, answer, fault, people, keyFetches;

function configure({ keys, clients, claimsInIdToken }) {
  provider = new Provider(`http://127.0.0.1:${port}`, {
    clients,
    jwks: { keys },
    cookies: { keys: ["for tests"] },
    claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups", "realm_access"] },
    conformIdTokenClaims: !claimsInIdToken,
    pkce: { required: () => true },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...people[sub] }) }),
    extraTokenClaims: (_, token) => people[token.accountId],
    features: {
      devInteractions: { enabled: false }, // Its pages load a font from another site.
      clientCredentials: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({ audience, scope: "mail", accessTokenFormat: "jwt" }),
        useGrantedResource: () => true,
      },
    },
  });
  answer = provider.callback();
}

async function interact(request, response, accountId) {
  if (!accountId) return response.writeHead(200, { "Content-Type": "text/html" }).end(LOGIN);
  if (!people[accountId]) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, "mail");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, "http://localhost");
  if (pathname === "/control") {
    const wanted = await json(request);
    if (wanted.keys) configure(wanted);
    ({ fault = fault, people = people, keyFetches = keyFetches } = wanted);
    return response.end(JSON.stringify({ keyFetches }));
  }
  if (fault === "down") return request.socket.destroy();
  if (fault === "silent") return;
  if (pathname === "/jwks") keyFetches += 1;
  if (pathname.startsWith("/interaction/")) return interact(request, response, searchParams.get("login"));
  return answer(request, response);
}).listen(port, "127.0.0.1");
