import pytest

from tocsin.store.claims import claim_batch, open_leased_transaction
from tocsin.store.leases import LeaseLostError, LeaseManager
from tocsin.store.watermarks import load_watermarks, save_watermarks


def claim_patient(database, lease_s=60):
    def acquire_patient(transaction, lease):
        lease.acquire(transaction, ["GH/1"])
        return "work"

    return claim_batch(database, LeaseManager(database, lease_s), "test", acquire_patient)


def is_claimable(database):
    with claim_patient(database) as batch:
        return batch is not None


def load_result(database):
    with database.read() as transaction:
        return load_watermarks(transaction, ["result"]).get("result")


def test_a_subject_is_exclusive_until_its_batch_commits(database):
    with claim_patient(database) as batch:
        assert batch.work == "work" and not is_claimable(database)
        with batch.commit() as transaction:
            save_watermarks(transaction, {"result": 1})
        assert is_claimable(database) and load_result(database) == 1


def test_a_batch_that_does_not_commit_releases_its_lease(database):
    with claim_patient(database):
        pass
    assert is_claimable(database)


def test_an_error_rolls_back_the_commit_and_releases_the_lease(database):
    with pytest.raises(ZeroDivisionError), claim_patient(database) as batch, batch.commit() as transaction:
        save_watermarks(transaction, {"result": 1})
        raise ZeroDivisionError
    assert is_claimable(database) and load_result(database) is None


@pytest.mark.parametrize("commit_method", ["commit", "commit_partial"])
def test_a_batch_that_lost_its_lease_writes_nothing(database, commit_method):
    with pytest.raises(LeaseLostError), claim_patient(database, lease_s=0) as batch:
        assert is_claimable(database)
        with getattr(batch, commit_method)() as transaction:
            save_watermarks(transaction, {"result": 1})
    assert load_result(database) is None


def test_a_partial_commit_keeps_the_lease(database):
    with claim_patient(database) as batch:
        with batch.commit_partial() as transaction:
            save_watermarks(transaction, {"result": 1})
        assert load_result(database) == 1 and not is_claimable(database)
    assert is_claimable(database)


def test_a_blocked_subject_cannot_be_claimed_after_the_commit(database):
    with claim_patient(database) as batch, batch.commit(["GH/1"], block_s=60):
        pass
    assert not is_claimable(database)


def test_a_leased_transaction_commits_and_releases_its_subjects(database):
    with open_leased_transaction(database, LeaseManager(database, 60), "test") as (transaction, lease):
        lease.acquire(transaction, ["GH/1"])
        save_watermarks(transaction, {"result": 1})
    assert is_claimable(database) and load_result(database) == 1
