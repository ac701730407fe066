//! Migration tools, where they drop a database or roll everything back. One step back is routine.

use super::databases::{DESTROY, executes_sql};
use super::rows::{Row, row};
use super::{Program, partly, tool};

const fn drops(words: &'static str) -> Row {
    row(&DESTROY, words)
}

const RAILS: &[Row] = &[
    drops(".. db:drop*|db:reset*|db:purge*|db:truncate_all|db:migrate:reset*|db:schema:load*|db:seed:replant|db:fixtures:load")
        .unless("n|T|D"),
    drops(".. db:migrate .. VERSION=0").unless("n|T|D"),
];
const SYMFONY: &[Row] = &[
    drops(".. doctrine:database:drop|d:d:d|doctrine:schema:drop|orm:schema-tool:drop")
        .with("force|f"),
    drops(".. doctrine:fixtures:load|d:f:l|hautelook:fixtures:load")
        .options("append")
        .unless("append|env=test"),
    drops(".. doctrine:migrations:migrate|migrations:migrate|d:m:m first|0"),
];

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    Program { effects: Some(executes_sql), ..tool("prisma", "schema= file= h|help", const { &[drops("migrate reset"), drops("db push").with("force-reset|accept-data-loss")] }) },
    tool("drizzle-kit", "config= force h|help", const { &[drops("push").with("force")] }),
    tool("rails rake", "n T D h|help", RAILS),
    tool("artisan ace", "pretend batch= h|help", const { &[
        drops("migrate:fresh|migrate:reset|migration:fresh|migration:reset|db:wipe").unless("pretend"),
        drops("migrate:refresh|migration:refresh").unless("pretend|step"),
        drops("migration:rollback").with("batch=0")] }),
    tool("manage.py django-admin django", "settings= database= fake plan h|help", const { &[drops("flush|reset_db"), drops("migrate * zero").unless("fake|plan")] }),
    tool("alembic alembic.config", "c|config= n|name= x= sql h|help", const { &[drops("downgrade base|*@base").unless("sql")] }),
    tool("flask", "A|app= d|directory= sql", const { &[drops("db downgrade base|*@base").unless("sql")] }),
    tool("yoyo", "a|all d|database= h|help", const { &[drops("rollback").with("all")] }),
    tool("knex", "all env= knexfile= h|help", const { &[drops("migrate:rollback").with("all")] }),
    tool("sequelize sequelize-cli", "env= to= h|help", const { &[drops("db:drop"), drops("db:migrate:undo:all").unless("to")] }),
    tool("typeorm typeorm-ts-node-commonjs typeorm-ts-node-esm", "d|dataSource= h|help", const { &[drops("schema:drop")] }),
    tool("mikro-orm", "r|run h|help", const { &[drops("schema:drop|schema:fresh").with("run"), drops("migration:fresh")] }),
    tool("flyway", "-url= user= password=", const { &[drops(".. clean")] }),
    tool("liquibase", "h|help", const { &[drops("dropAll|drop-all")] }),
    tool("goose", "-dir= table= v h|help", const { &[drops(".. reset $"), drops(".. down-to 0")] }),
    tool("migrate", "-path= source= database= all f", const { &[drops("down|drop $")] }),
    tool("dbmate", "u|url= e|env= h|help", const { &[drops("drop")] }),
    tool("diesel sqlx", "a|all target-version= D|database-url= h|help", const { &[
        drops("database|db reset|drop"), drops("migration|migrate|mig revert|redo").with("all|target-version=0")] }),
    tool("sea-orm-cli", "h|help", const { &[drops("migrate fresh|reset|refresh")] }),
    tool("atlas", "u|url= h|help", const { &[drops("schema clean")] }),
    tool("mix", "all r|repo=", const { &[drops(".. ecto.drop|ecto.drop,|ecto.reset|ecto.reset,"), drops("ecto.rollback").with("all")] }),
    tool("dotnet-ef", "h|help", const { &[drops("database drop"), drops("database update 0")] }),
    tool("phinx", "t|target= e|environment= h|help", const { &[drops("rollback").with("target=0")] }),
    tool("console symfony doctrine", "f|force e|env= h|help", SYMFONY),
    partly("sail", "+", |call| call.starts(&call.options.operands)),
];
