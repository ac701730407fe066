//! AWS, Google Cloud and Azure.

use super::copies::mirrors_bucket;
use super::databases::executes_sql;
use super::rows::{Row, row};
use super::wrappers::{WRAPS, Wrapper};
use super::{Program, http, tool};

rules! {
    CLOUD = "cloud.delete" Ask,
        "It deletes or replaces a machine, a disk, a snapshot, a database, a key, a DNS zone or a bucket's contents.",
        "List what would go, for example with `--dryrun`, and show the user.",
        fires ["aws s3 rm s3://b --recursive", "aws ec2 terminate-instances --instance-ids i-1", "aws --profile p rds delete-db-instance --db-instance-identifier x", "gsutil -m rm -r gs://b", "gcloud compute disks delete data", "az group delete -n shop"],
        passes ["aws s3 rm s3://b/one.txt", "aws s3 rm s3://b --recursive --dryrun", "aws ec2 delete-tags --resources i-1", "gcloud sql instances list", "az vm stop -n web"];
}

const AWS: &str = "profile= region= endpoint-url= output= query= recursive force delete";
const CLOUD_TOOL: &str =
    "project= account= subscription= g|resource-group= n|name= r|R|recursive d m q|quiet h|help";

/// `aws SERVICE OPERATION help` only prints a page.
const fn aws(words: &'static str) -> Row {
    row(&CLOUD, words).unless("help")
}

const AWS_ROWS: &[Row] = &[
    row(&CLOUD, "s3 rm").with("recursive"),
    row(&CLOUD, "s3 rb").with("force"),
    row(&CLOUD, "s3 sync * s3://*").with("delete"),
    aws("ec2 terminate-instances|deregister-image|create-replace-root-volume-task|delete-key-pair"),
    aws("autoscaling delete-auto-scaling-group|terminate-instance-in-auto-scaling-group"),
    aws("lightsail delete-instance|delete-disk|delete-relational-database|delete-domain"),
    aws(
        "* delete-volume|delete-snapshot|delete-*-snapshot|delete-backup|delete-*-automated-backup|delete-backup-vault|delete-recovery-point",
    ),
    aws(
        "* delete-db-instance|delete-db-cluster|delete-global-cluster|delete-table|delete-database|delete-keyspace|delete-cluster",
    ),
    aws(
        "* delete-cache-cluster|delete-serverless-cache|delete-replication-group|delete-stack|delete-file-system|delete-user-pool",
    ),
    aws(
        "opensearch|es|route53domains|redshift-serverless delete-domain|delete-elasticsearch-domain|delete-namespace",
    ),
    aws("kms schedule-key-deletion|delete-imported-key-material"),
    aws("iam delete-access-key"),
    aws("secretsmanager delete-secret").with("force-delete-without-recovery"),
    aws("route53 delete-hosted-zone"),
    aws("s3api delete-objects"),
    aws("elasticbeanstalk terminate-environment|rebuild-environment"),
    aws("ecr|codecommit delete-repository"),
];
const GCLOUD_ROWS: &[Row] = &[
    row(&CLOUD, ".. storage rm").with("recursive"),
    row(&CLOUD, ".. storage rm .. gs://*[*][*]*|gs://*/[*]"),
    row(&CLOUD, ".. storage rsync * gs://*").with("delete-unmatched-destination-objects"),
    row(
        &CLOUD,
        ".. compute instances|disks|snapshots|instant-snapshots|images|machine-images delete",
    ),
    row(&CLOUD, ".. compute instances bulk delete"),
    row(&CLOUD, ".. iam service-accounts keys delete"),
    row(&CLOUD, ".. compute tpus tpu-vm delete"),
    row(
        &CLOUD,
        ".. instance-groups managed delete|delete-instances|recreate-instances",
    ),
    row(
        &CLOUD,
        ".. sql|spanner|bigtable|redis|firestore|filestore|alloydb|container|dataproc|workbench instances|databases|clusters|backups|tables delete",
    ),
    row(&CLOUD, ".. sql backups restore"),
    row(&CLOUD, ".. firestore bulk-delete"),
    row(&CLOUD, ".. kms keys versions destroy"),
    row(&CLOUD, ".. secrets versions destroy"),
    row(&CLOUD, ".. managed-zones|projects|secrets delete"),
    row(&CLOUD, ".. dns record-sets import").with("delete-all-existing"),
];
const AZURE_ROWS: &[Row] = &[
    row(
        &CLOUD,
        "group|aks|sql|postgres|mysql|mariadb|cosmosdb|redis|vm|vmss|disk|snapshot|image|webapp|functionapp|acr|resource delete",
    ),
    row(&CLOUD, "vm|vmss reimage|delete-instances"),
    row(
        &CLOUD,
        "sql|postgres|mysql|mariadb|cosmosdb .. db|database|server|flexible-server|mi|midb|dw|container|collection|table delete",
    ),
    row(&CLOUD, "keyvault delete|purge"),
    row(&CLOUD, "keyvault key delete|purge"),
    row(&CLOUD, "keyvault secret|certificate purge"),
    row(&CLOUD, "network dns|private-dns zone delete"),
    row(
        &CLOUD,
        "storage account|container|container-rm|share|share-rm|fs delete",
    ),
    row(&CLOUD, "netappfiles volume|snapshot|pool|account delete"),
    row(&CLOUD, "deployment group create")
        .options("mode= w|what-if")
        .with("mode=Complete")
        .unless("what-if"),
    row(&CLOUD, "storage blob|file delete-batch"),
    row(&CLOUD, "backup vault delete"),
];
const GCLOUD_SSH: Wrapper = Wrapper {
    subcommand: "compute ssh",
    options: "command= zone=",
    code: "command",
    skip: 1,
    joins: true,
    remote: true,
    ..WRAPS
};

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    Program { effects: Some(|call| mirrors_bucket(call, "delete")), ..tool("aws", AWS, AWS_ROWS) },
    tool("eksctl", CLOUD_TOOL, const { &[row(&CLOUD, "delete cluster")] }),
    Program { wrappers: &[GCLOUD_SSH], effects: Some(|call| mirrors_bucket(call, "delete-unmatched-destination-objects")),
        ..tool("gcloud", CLOUD_TOOL, GCLOUD_ROWS) },
    Program { effects: Some(|call| mirrors_bucket(call, "d")), ..tool("gsutil", "o= u= i= x= n r|R|recursive d m q h|help", const { &[
        row(&CLOUD, "rm .. gs://*[*][*]*|gs://*/[*]"), row(&CLOUD, "rm").with("recursive"), row(&CLOUD, "rsync * gs://*").with("d").unless("n")] }) },
    Program { effects: Some(executes_sql), ..tool("bq", "r|recursive d|dataset t|table f dry_run", const { &[row(&CLOUD, "rm").with("recursive|dataset|table")] }) },
    Program { effects: Some(http::azure_rest), ..tool("az", CLOUD_TOOL, AZURE_ROWS) },
    tool("azcopy", "recursive=?", const { &[row(&CLOUD, "rm|remove").with("recursive")] }),
];
