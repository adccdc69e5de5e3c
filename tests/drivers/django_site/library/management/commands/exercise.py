from django.core.management import BaseCommand
from django.db import transaction
from django.db.models import Count, F, Sum
from django.db.models.functions import Now, TruncDate
from library.models import Author, Book


class Command(BaseCommand):
    help = "Adds 100 books, and reads each back in several ways."

    def handle(self, **_):
        before = Book.objects.count()
        for number in range(before + 1, before + 101):
            author, _ = Author.objects.get_or_create(name=f"AUTHOR {number % 7}")
            book = Book.objects.create(author=author, pages=1, facts={"number": number})
            assert Book.objects.select_related("author").get(facts__number=number) == book
            with transaction.atomic():
                assert Book.objects.count() == number
                Book.objects.select_for_update().filter(pk=book.pk).update(pages=F("pages") + 1)
                assert Book.objects.get(pk=book.pk).pages == 2
            authors = Author.objects.annotate(pages=Sum("book__pages"))
            assert sum(author.pages for author in authors) == 2 * number
            days = Book.objects.filter(added__lte=Now()).values(day=TruncDate("added"))
            assert sum(day["books"] for day in days.annotate(books=Count("id"))) == number
        assert len(list(Book.objects.iterator(chunk_size=30))) == number
