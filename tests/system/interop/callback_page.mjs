// Runs a callback page's script against a stand-in for its window, and prints the messages that it posts.
import { readFileSync } from 'node:fs';
import { runInNewContext } from 'node:vm';

const { script, element, hasOpener } = JSON.parse(readFileSync(0, 'utf8'));
const posted = [];
runInNewContext(script, {
  document: { querySelector: (selector) => (selector === 'code' ? element : null) },
  opener: hasOpener ? { postMessage: (message, origin) => posted.push({ message, origin }) } : null,
});
console.log(JSON.stringify(posted));
