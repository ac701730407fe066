//! Containers, infrastructure as code, and code hosts.

use super::databases::DESTROY;
use super::rows::{Row, row};
use super::wrappers::{WRAPS, Wrapper};
use super::{Effect, Invocation, Prints, Shape, http};
use super::{Program, Role, tool};
use crate::syntax::Text;

rules! {
    DOCKER_VOLUMES = "docker.volumes" Ask,
        "Volumes hold databases and other data that no undo reaches.",
        "Stop or remove the containers and leave their volumes, as `docker compose down` does.",
        fires ["docker system prune -af", "podman volume rm data", "docker compose -f ci.yml down -v", "docker-compose down --volumes", "docker rm -fv db", "docker compose -f ci.yml rm -sfv"],
        passes ["docker compose down", "docker volume ls", "docker image prune", "docker run -v a:/b alpine volume rm"];
    DOCKER_FORCE = "docker.force-remove" Allow,
        "It removes a container or an image that may be in use.",
        "Stop it first, then remove it without `-f`.",
        fires ["docker rm -f web", "podman rmi --force app", "docker container rm -f web"],
        passes ["docker rm web", "docker run --rm alpine rm -f x"];
    EVERY_CONTAINER = "docker.remove-all" Ask,
        "Other projects' containers go too, with whatever they keep outside a volume.",
        "Remove your own by name, or pick them with `--filter`.",
        fires ["docker rm -f $(docker ps -aq)", "docker ps -q | xargs docker rm -f", "podman rm --all"],
        passes ["docker rm -f web", "docker rm $(docker ps -aq -f status=exited)", "docker stop $(docker ps -q)"];
    INFRASTRUCTURE = "infrastructure.destroy" Ask,
        "It tears down real infrastructure, with its data.",
        "Show the user the plan, for example from `terraform plan -destroy`.",
        fires ["terraform -chdir=prod destroy", "tofu apply -destroy", "terraform apply -replace=aws_db_instance.main", "pulumi destroy -y", "npx cdk destroy"],
        passes ["terraform plan -destroy", "terraform apply", "pulumi destroy --preview-only", "terraform destroy -help"];
    KUBERNETES = "kubernetes.delete" Ask,
        "It deletes a namespace, a volume or a whole release, with the data in it.",
        "Delete single workloads by name, or add `--dry-run=client`.",
        fires ["kubectl delete ns demo", "kubectl -n prod delete pvc/data", "kubectl delete pods --all", "helm uninstall shop"],
        passes ["kubectl delete pod web-1", "kubectl delete namespace demo --dry-run=client", "helm list"];
    GITHUB = "github.delete" Ask,
        "It deletes a repository, a release or a secret on GitHub.",
        "Archive it instead, or leave it to the user.",
        fires ["gh repo delete org/app --yes", "gh release delete v1", "gh secret delete TOKEN"],
        passes ["gh repo view", "gh issue create --title 'repo delete'"];
}

const DOCKER: &str = "H|host= c|context= config= l|log-level= D|debug";
const COMPOSE: &str = "f|file= p|project-name= profile= env-file= project-directory= v|volumes t|timeout= rmi= remove-orphans";
const DOCKER_RM: &str = "f|force v|volumes l|link";
const COMPOSE_RM: &str = "f|force file= p|project-name= profile= env-file= v|volumes s|stop";
const DOCKER_EXEC: &str = "e|env= env-file= u|user= w|workdir= detach-keys= index= v|volume= p|publish= name= entrypoint= \
    f|file= i|interactive t|tty T d|detach rm";
const KUBECTL: &str = "n|namespace= context|kube-context= cluster= kubeconfig= user= l|selector= f|filename= k|kustomize= \
    o|output= request-timeout= all A|all-namespaces h|help";
const TERRAFORM: &str = "-chdir= destroy auto-approve h|help var= var-file= target= replace=";
const GH: &str = "R|repo= h|help X|method= H|header= f|F|field|raw-field= q|jq= input=";

const fn inside(subcommand: &'static str) -> Wrapper {
    Wrapper {
        subcommand,
        options: DOCKER_EXEC,
        skip: 1,
        remote: true,
        ..WRAPS
    }
}

const DOCKER_ROWS: &[Row] = &[
    row(&DOCKER_VOLUMES, "system prune|reset"),
    row(&DOCKER_VOLUMES, "volume rm|remove|prune"),
    row(&DOCKER_VOLUMES, "compose down")
        .options(COMPOSE)
        .with("volumes"),
    row(&DOCKER_VOLUMES, "compose rm")
        .options(COMPOSE_RM)
        .with("volumes"),
    // Before `rm`, `-f` names a file.
    row(&DOCKER_VOLUMES, "compose *.yml|*.yaml rm")
        .options(COMPOSE_RM)
        .with("volumes"),
    row(&DOCKER_VOLUMES, "rm")
        .options(DOCKER_RM)
        .with("volumes"),
    row(&DOCKER_VOLUMES, "container rm|remove")
        .options(DOCKER_RM)
        .with("volumes"),
    row(&EVERY_CONTAINER, "rm")
        .options("a|all f|force v filter=")
        .with("all")
        .unless("filter"),
    row(&EVERY_CONTAINER, "container|pod rm")
        .options("a|all f|force v filter=")
        .with("all")
        .unless("filter"),
    row(&DOCKER_FORCE, "rm|rmi")
        .options("f|force v")
        .with("force"),
    row(&DOCKER_FORCE, "container|image rm|remove")
        .options("f|force v")
        .with("force"),
];
const KUBECTL_ROWS: &[Row] = &[
    row(
        &KUBERNETES,
        "delete [nN]amespace*|*,namespace*|ns|ns,*|*,ns|pv|pv,*|*,pv|pvc*|*,pvc*|[pP]ersistent[vV]olume*",
    ),
    row(
        &KUBERNETES,
        "delete .. [nN]amespace*/*|ns/*|pv/*|pvc/*|[pP]ersistent[vV]olume*/*",
    ),
    row(&KUBERNETES, "delete").with("all|all-namespaces"),
];
#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    Program { role: Role::Relay, wrappers: &[inside("exec"), inside("container exec"), inside("compose exec"), inside("compose run")],
        effects: Some(|call| [removes_every_container(call), in_new_container(call)].concat()), prints: Prints::Containers, ..tool("docker podman nerdctl", DOCKER, DOCKER_ROWS) },
    Program { role: Role::Relay, wrappers: &[inside("exec"), inside("run")], ..tool("docker-compose podman-compose", COMPOSE, const { &[row(&DOCKER_VOLUMES, "down").with("volumes"), row(&DOCKER_VOLUMES, "rm").options(COMPOSE_RM).with("volumes"),
        row(&DOCKER_VOLUMES, "*.yml|*.yaml rm").options(COMPOSE_RM).with("volumes")] }) },
    Program { role: Role::Relay, wrappers: &[Wrapper { options: "n|namespace= c|container= context= i t", ..inside("exec") }],
        effects: Some(in_new_container), ..tool("kubectl oc", KUBECTL, KUBECTL_ROWS) },
    tool("helm", KUBECTL, const { &[row(&KUBERNETES, "uninstall|delete|del|un")] }),
    tool("terraform tofu terragrunt", TERRAFORM, const { &[row(&INFRASTRUCTURE, "destroy"), row(&INFRASTRUCTURE, "run-all|run destroy"), row(&INFRASTRUCTURE, "apply").with("destroy|replace")] }),
    tool("cdk aws-cdk cdktf", "a|app= profile= c|context= h|help", const { &[row(&INFRASTRUCTURE, "destroy")] }),
    tool("pulumi", "C|cwd= s|stack= preview-only replace|target-replace= h|help", const { &[row(&INFRASTRUCTURE, "destroy|down").unless("preview-only"), row(&INFRASTRUCTURE, "up|update").with("replace")] }),
    tool("serverless sls", "s|stage= r|region= c|config=", const { &[row(&INFRASTRUCTURE, "remove")] }),
    tool("sam azd", "stack-name= e|environment= h|help", const { &[row(&INFRASTRUCTURE, "delete|down")] }),
    Program { effects: Some(github_api), ..tool("gh", GH, const { &[row(&GITHUB, "repo|release|secret delete|remove")] }) },
];

/// A new container has no files to lose, but a client in it reaches the same databases as one outside.
fn in_new_container(call: &Invocation) -> Vec<Effect> {
    let is_new = call
        .options
        .operands
        .first()
        .is_some_and(|verb| verb.is("run"));
    let of_program = |(at, word): (usize, &Text)| {
        super::named(word.base_name()).effects_of(
            word.base_name(),
            &call.args[at + 1..],
            call.stdin,
            call.system,
        )
    };
    let reaches_server = |effect: &Effect| match effect {
        Effect::Fires(rule, _) => **rule == DESTROY,
        other => matches!(other, Effect::Sql { file: None, .. }),
    };
    let is_client =
        |(_, word): &(usize, &Text)| is_new && super::databases::is_client(word.base_name());
    call.args
        .iter()
        .enumerate()
        .filter(is_client)
        .flat_map(of_program)
        .filter(reaches_server)
        .collect()
}

/// `docker rm $(docker ps -q)`, however the list gets there.
fn removes_every_container(call: &Invocation) -> Vec<Effect> {
    let is_removal = |words| {
        Shape {
            words,
            grammar: "f|force v|volumes",
            with: "",
            unless: "",
        }
        .fits(DOCKER, call.args)
    };
    let takes_all = call.args.iter().any(Text::holds_every_container)
        && ["rm", "container rm|remove"].into_iter().any(is_removal);
    takes_all
        .then(|| {
            Effect::Fires(
                &EVERY_CONTAINER,
                Some("It removes every container on the machine".into()),
            )
        })
        .into_iter()
        .collect()
}

pub fn lists_every_container(args: &[Text]) -> bool {
    let lists = |words| {
        Shape {
            words,
            grammar: "f|filter= n|last= l|latest a|all q|quiet format=",
            with: "",
            unless: "filter|last|latest",
        }
        .fits(DOCKER, args)
    };
    ["ps", "container ls|ps|list"].into_iter().any(lists)
}

fn github_api(call: &Invocation) -> Vec<Effect> {
    let [api, path, ..] = &call.options.operands[..] else {
        return Vec::new();
    };
    let bodies = call.options.values("field").chain(call.stdin);
    if !api.is("api") {
        return Vec::new();
    }
    http::deletion(call.options.value("method"), path, bodies)
        .map(|thing| Effect::Fires(&GITHUB, Some(thing)))
        .into_iter()
        .collect()
}
