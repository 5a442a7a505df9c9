// The real oidc-provider on loopback, as the issuer at which operators sign in. It prints its issuer.
// Clients register themselves. An account is named by its e-mail address, verified unless it ends in `?`.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import Provider from 'oidc-provider';

const server = createServer().listen(0, '127.0.0.1');
await once(server, 'listening');
const issuer = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  claims: { openid: ['sub'], email: ['email', 'email_verified'] },
  cookies: { keys: [randomBytes(32).toString('hex')] },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: sub.replace(/\?$/, ''), email_verified: !sub.endsWith('?') }),
  }),
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false }, registration: { enabled: true } },
});

const FORM = `<!doctype html><title>Issuer</title><form><label>Account <input name="account"></label>
  <button>Continue</button> <button name="deny">Cancel</button></form>`;

async function interact(request, response, query) {
  const { params } = await provider.interactionDetails(request, response);
  if (query.has('deny')) return provider.interactionFinished(request, response, { error: 'access_denied' });
  if (!query.has('account')) return response.writeHead(200, { 'content-type': 'text/html' }).end(FORM);
  const accountId = query.get('account');
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
server.on('request', (request, response) => {
  const { pathname, searchParams } = new URL(request.url, issuer);
  return pathname.startsWith('/interaction/') ? interact(request, response, searchParams) : serve(request, response);
});
console.log(`listening at ${issuer}`);
