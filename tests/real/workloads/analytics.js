// Runs analytics.sql in the DuckDB that its makers build, and prints the results.
const fs = require('fs');
const {DuckDBInstance} = require('@duckdb/node-api');

async function main() {
    const connection = await (await DuckDBInstance.create()).connect();
    await connection.run(`set variable size = ${process.env.SIZE}`);
    for (const statement of fs.readFileSync(`${__dirname}/analytics.sql`, 'utf8').trim().split(/;$/m).filter(Boolean))
        console.log((await connection.runAndReadAll(statement)).getRowsJson());
}

main();
