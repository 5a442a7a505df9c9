// The real oidc-provider on loopback. It prints its issuer.
// A person's part is GET /interaction/ID?account=NAME, with &deny=1 to refuse. /test/* is for the tests.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import Provider from 'oidc-provider';

const server = createServer().listen(0, '127.0.0.1');
await once(server, 'listening');
const issuer = `http://127.0.0.1:${server.address().port}`;

const machine = (name, grants) => ({
  client_id: name, client_secret: `${name}-secret-5d1e8b07c4`, grant_types: grants, response_types: [],
});
// Only the first token of a `brief` account is short-lived.
const isBrief = (token) => token.accountId.startsWith('brief') && !token.gty.includes('refresh_token');

const provider = new Provider(issuer, {
  clients: [machine('notes', []), machine('gateway', ['client_credentials'])],
  cookies: { keys: [randomBytes(32).toString('hex')] },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  pkce: { required: () => true },
  rotateRefreshToken: true,
  clockTolerance: 0,
  ttl: { AccessToken: (_, token) => (isBrief(token) ? 1 : 3600) },
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    introspection: { enabled: true, allowedPolicy: (_, client) => client.clientId === 'notes' },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: 'notes:read notes:write' }),
    },
  },
});

const issued = [];
const requests = [];
for (const kind of ['access_token', 'refresh_token', 'authorization_code', 'client_credentials']) {
  provider.on(`${kind}.saved`, (token) => issued.push({ kind, token }));
}
provider.on('registration_create.success', (_, client) => {
  issued.push({ kind: 'client_secret', token: { jti: client.clientSecret } });
});
for (const outcome of ['success', 'error']) {
  provider.on(`grant.${outcome}`, (ctx) => requests.push(`${ctx.oidc.params?.grant_type} ${outcome}`));
}

async function interact(request, response, query) {
  const { params } = await provider.interactionDetails(request, response);
  if (query.has('deny')) return provider.interactionFinished(request, response, { error: 'access_denied' });
  const accountId = query.get('account');
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope('offline_access');
  grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

let isDown = false;
const controls = {
  '/test/outage': (query) => (isDown = query.get('on') === 'true'),
  '/test/seen': () => ({ requests, issued: issued.map(({ kind, token }) => ({ kind, value: token.jti })) }),
  '/test/destroy': (query) => Promise.all(
    issued
      .filter(({ kind, token }) => query.getAll('kind').includes(kind) && token.accountId == query.get('account'))
      .map(({ token }) => token.destroy()),
  ),
};

const serve = provider.callback();
server.on('request', async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, issuer);
  if (pathname.startsWith('/interaction/')) return interact(request, response, searchParams);
  if (pathname in controls) return response.end(JSON.stringify(await controls[pathname](searchParams)));
  if (isDown && pathname === '/token') return response.writeHead(503).end();
  return serve(request, response);
});
console.log(`listening at ${issuer}`);
