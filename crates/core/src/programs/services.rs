//! Containers, clouds and code hosts.

use super::rows::{Row, row};
use super::wrappers::{WRAPS, Wrapper};
use super::{Program, Role, tool};

rules! {
    DOCKER_VOLUMES = "docker.volumes" Ask,
        "Volumes hold databases and other data that no undo reaches.",
        "Stop or remove the containers and leave their volumes, as `docker compose down` does.",
        fires ["docker system prune -af", "podman volume rm data", "docker compose -f ci.yml down -v", "docker-compose down --volumes"],
        passes ["docker compose down", "docker volume ls", "docker image prune", "docker run -v a:/b alpine volume rm"];
    DOCKER_FORCE = "docker.force-remove" Allow,
        "It removes a container or an image that may be in use.",
        "Stop it first, then remove it without `-f`.",
        fires ["docker rm -f web", "podman rmi --force app", "docker container rm -f web"],
        passes ["docker rm web", "docker run --rm alpine rm -f x"];
    INFRASTRUCTURE = "infrastructure.destroy" Ask,
        "It tears down real infrastructure, with its data.",
        "Show the user the plan, for example from `terraform plan -destroy`.",
        fires ["terraform -chdir=prod destroy", "tofu apply -destroy", "pulumi destroy -y", "npx cdk destroy"],
        passes ["terraform plan -destroy", "terraform apply", "pulumi destroy --preview-only", "terraform destroy -help"];
    KUBERNETES = "kubernetes.delete" Ask,
        "It deletes a namespace, a volume or a whole release, with the data in it.",
        "Delete single workloads by name, or add `--dry-run=client`.",
        fires ["kubectl delete ns demo", "kubectl -n prod delete pvc/data", "kubectl delete pods --all", "helm uninstall shop"],
        passes ["kubectl delete pod web-1", "kubectl delete namespace demo --dry-run=client", "helm list"];
    CLOUD = "cloud.delete" Ask,
        "It deletes a bucket's contents, a database or a cluster.",
        "List what would go, for example with `--dryrun`, and show the user.",
        fires ["aws s3 rm s3://b --recursive", "aws --profile p rds delete-db-instance --db-instance-identifier x", "gsutil -m rm -r gs://b", "gcloud sql instances delete db", "az group delete -n shop"],
        passes ["aws s3 rm s3://b/one.txt", "aws s3 rm s3://b --recursive --dryrun", "aws rds describe-db-instances", "gcloud sql instances list"];
    GITHUB = "github.delete" Ask,
        "It deletes a repository, a release or a secret on GitHub.",
        "Archive it instead, or leave it to the user.",
        fires ["gh repo delete org/app --yes", "gh release delete v1", "gh secret delete TOKEN"],
        passes ["gh repo view", "gh issue create --title 'repo delete'"];
}

const DOCKER: &str = "H|host= c|context= config= l|log-level= D|debug";
const COMPOSE: &str =
    "f|file= p|project-name= profile= env-file= project-directory= v|volumes t|timeout= rmi= remove-orphans";
const DOCKER_EXEC: &str = "e|env= env-file= u|user= w|workdir= detach-keys= index= v|volume= p|publish= name= entrypoint= \
    f|file= i|interactive t|tty T d|detach rm";
const KUBECTL: &str = "n|namespace= context|kube-context= cluster= kubeconfig= user= l|selector= f|filename= k|kustomize= \
    o|output= request-timeout= all A|all-namespaces h|help";
const AWS: &str = "profile= region= endpoint-url= output= query= recursive force delete";
const AWS_DELETES: &str = "* delete-db-instance|delete-db-cluster|delete-table|delete-cluster|delete-cache-cluster|delete-replication-group|delete-stack|delete-file-system";
const CLOUD_TOOL: &str = "project= account= subscription= g|resource-group= n|name= r|R|recursive d m q|quiet h|help";
const TERRAFORM: &str = "-chdir= destroy auto-approve h|help var= var-file= target=";

const fn inside(subcommand: &'static str) -> Wrapper {
    Wrapper { subcommand, options: DOCKER_EXEC, skip: 1, remote: true, ..WRAPS }
}

const DOCKER_ROWS: &[Row] = &[
    row(&DOCKER_VOLUMES, "system prune|reset"),
    row(&DOCKER_VOLUMES, "volume rm|remove|prune"),
    row(&DOCKER_VOLUMES, "compose down").options(COMPOSE).with("volumes"),
    row(&DOCKER_FORCE, "rm|rmi").options("f|force v").with("force"),
    row(&DOCKER_FORCE, "container|image rm|remove").options("f|force v").with("force"),
];
const KUBECTL_ROWS: &[Row] = &[
    row(&KUBERNETES, "delete [nN]amespace*|*,namespace*|ns|ns,*|*,ns|pv|pv,*|*,pv|pvc*|*,pvc*|[pP]ersistent[vV]olume*"),
    row(&KUBERNETES, "delete .. [nN]amespace*/*|ns/*|pv/*|pvc/*|[pP]ersistent[vV]olume*/*"),
    row(&KUBERNETES, "delete").with("all|all-namespaces"),
];
const AWS_ROWS: &[Row] = &[
    row(&CLOUD, "s3 rm").with("recursive"),
    row(&CLOUD, "s3 rb").with("force"),
    row(&CLOUD, "s3 sync * s3://*").with("delete"),
    row(&CLOUD, AWS_DELETES).unless("help"),
];
const GCLOUD_ROWS: &[Row] = &[
    row(&CLOUD, ".. storage rm").with("recursive"),
    row(
        &CLOUD,
        ".. sql|spanner|bigtable|redis|firestore|alloydb|container|dataproc instances|databases|clusters delete",
    ),
    row(&CLOUD, ".. projects delete"),
];
const AZURE_ROWS: &[Row] = &[
    row(&CLOUD, "group|aks|sql|postgres|mysql|mariadb|cosmosdb|redis delete"),
    row(&CLOUD, "sql|postgres|mysql|mariadb|cosmosdb .. db|database|server|flexible-server delete"),
    row(&CLOUD, "storage account|container delete"),
    row(&CLOUD, "storage blob|file delete-batch"),
];
const GITHUB_ROWS: &[Row] = &[
    row(&GITHUB, "repo|release|secret delete|remove"),
    row(&GITHUB, "api repos/*|/repos/*").options("X|method= H|header= f= F=").with("method=DELETE"),
];

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    Program { role: Role::Relay, wrappers: &[inside("exec"), inside("container exec"), inside("compose exec"), inside("compose run")], ..tool("docker podman nerdctl", DOCKER, DOCKER_ROWS) },
    Program { role: Role::Relay, wrappers: &[inside("exec")], ..tool("docker-compose podman-compose", COMPOSE, const { &[row(&DOCKER_VOLUMES, "down").with("volumes")] }) },
    Program { role: Role::Relay, wrappers: &[Wrapper { options: "n|namespace= c|container= context= i t", ..inside("exec") }], ..tool("kubectl oc", KUBECTL, KUBECTL_ROWS) },
    tool("helm", KUBECTL, const { &[row(&KUBERNETES, "uninstall|delete|del|un")] }),
    tool("terraform tofu terragrunt", TERRAFORM, const { &[row(&INFRASTRUCTURE, "destroy"), row(&INFRASTRUCTURE, "run-all|run destroy"), row(&INFRASTRUCTURE, "apply").with("destroy")] }),
    tool("cdk aws-cdk cdktf", "a|app= profile= c|context= h|help", const { &[row(&INFRASTRUCTURE, "destroy")] }),
    tool("pulumi", "C|cwd= s|stack= preview-only h|help", const { &[row(&INFRASTRUCTURE, "destroy|down").unless("preview-only")] }),
    tool("aws", AWS, AWS_ROWS),
    tool("eksctl", CLOUD_TOOL, const { &[row(&CLOUD, "delete cluster")] }),
    tool("gcloud", CLOUD_TOOL, GCLOUD_ROWS),
    tool("gsutil", CLOUD_TOOL, const { &[row(&CLOUD, "rm .. gs://*[*][*]*"), row(&CLOUD, "rm").with("recursive")] }),
    tool("bq", "r|recursive d|dataset f", const { &[row(&CLOUD, "rm").with("recursive|dataset")] }),
    tool("az", CLOUD_TOOL, AZURE_ROWS),
    tool("azcopy", "recursive=?", const { &[row(&CLOUD, "rm|remove").with("recursive")] }),
    tool("gh", "R|repo= h|help", GITHUB_ROWS),
];
