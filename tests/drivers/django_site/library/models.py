from django.db import models


class Author(models.Model):
    name = models.CharField(max_length=200, unique=True)


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE)
    pages = models.BigIntegerField()
    facts = models.JSONField()
    added = models.DateTimeField(auto_now_add=True)
