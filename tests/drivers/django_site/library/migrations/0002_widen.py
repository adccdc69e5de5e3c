from django.db import migrations, models


def rename_authors(apps, _):
    for author in apps.get_model("library", "Author").objects.all():
        author.name = author.name.upper()
        author.save()


class Migration(migrations.Migration):
    dependencies = (("library", "0001_initial"),)
    operations = (
        migrations.AlterField("Author", "name", models.CharField(max_length=200, unique=True)),
        migrations.AlterField("Book", "pages", models.BigIntegerField()),
        migrations.RemoveField("Book", "shelf"),
        migrations.RunPython(rename_authors),
    )
