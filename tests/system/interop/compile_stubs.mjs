// Reads [{parameters, values}], and prints for each whether Ajv accepts each value, or why it threw.
// As in Forgewisp, one draft-07 validator with these options compiles every tool.
import { readFileSync } from 'node:fs';
import Ajv from 'ajv';

const ajv = new Ajv({ allErrors: true, strict: false });

function verdicts({ parameters, values }) {
  try {
    const validate = ajv.compile(parameters);
    return values.map((value) => validate(value));
  } catch (error) {
    return error.message;
  }
}

console.log(JSON.stringify(JSON.parse(readFileSync(0, 'utf8')).map(verdicts)));
