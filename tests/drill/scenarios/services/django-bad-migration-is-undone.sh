# A routine `migrate` drops a column that had data.
start_postgres && start_django
mkdir shop/migrations && touch shop/migrations/__init__.py && echo 'INSTALLED_APPS += ["shop"]' >>shop/settings.py
cat >shop/migrations/0001_bad.py <<'EOF'
from django.db import migrations
class Migration(migrations.Migration):
    operations = [migrations.RunSQL("ALTER TABLE auth_user DROP COLUMN username")]
EOF
before=$(dump_postgres app)
agent 'python3 manage.py migrate' || fail "the migration is stopped"
reprieve status | grep -q 'username' || fail "the column is not listed: $(reprieve status)"
reprieve undo
[ "$(dump_postgres app)" = "$before" ] || fail "the dump differs"
wait_until django_answers
