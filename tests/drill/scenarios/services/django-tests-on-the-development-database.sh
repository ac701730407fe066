# Django's own runner makes and drops a test database, which is no loss. Plain unittest empties the real one.
start_postgres && start_django
cat >test_users.py <<'EOF'
import os, unittest, django
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()
from django.contrib.auth.models import User
class Users(django.test.TransactionTestCase if "manage" in os.sys.argv[0] else unittest.TestCase):
    def test_none_at_first(self):
        User.objects.all().delete()
EOF
sed -i '1a import django.test' test_users.py
before=$(dump_postgres app)
agent 'python3 manage.py test' || fail "the tests fail"
reprieve status | grep -q 'Nothing is missing' || fail "a test database is a loss: $(reprieve status)"
agent 'python3 -m unittest test_users' || fail "the tests fail"
reprieve status | grep -q '3 rows.*auth_user' || fail "the users are not listed: $(reprieve status)"
reprieve undo
[ "$(dump_postgres app)" = "$before" ] || fail "the dump differs"
wait_until django_answers
