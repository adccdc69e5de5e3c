from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Author",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("name", models.CharField(max_length=20)),
            ],
        ),
        migrations.CreateModel(
            "Book",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("author", models.ForeignKey("library.Author", models.CASCADE)),
                ("pages", models.IntegerField()),
                ("facts", models.JSONField()),
                ("added", models.DateTimeField(auto_now_add=True)),
                ("shelf", models.TextField(null=True)),
            ],
        ),
    )
