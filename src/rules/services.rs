//! Containers, clouds and registries. Their rows are in the catalogue.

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
    PUBLISH = "package.publish" Ask,
        "A published version cannot be taken back.",
        "Check it with `--dry-run`, and leave publishing to the user.",
        fires ["npm publish", "cargo publish", "python3 -m twine upload dist/x.whl", "gem push x.gem"],
        passes ["pnpm publish --dry-run", "npm run publish-docs", "npm pack"];
    GITHUB = "github.delete" Ask,
        "It deletes a repository, a release or a secret on GitHub.",
        "Archive it instead, or leave it to the user.",
        fires ["gh repo delete org/app --yes", "gh release delete v1", "gh secret delete TOKEN"],
        passes ["gh repo view", "gh issue create --title 'repo delete'"];
}
