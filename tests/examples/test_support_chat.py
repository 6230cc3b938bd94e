import pytest

from examples.support_chat import Order, Shop, support
from runlane.testing import ScriptedModel, call, run_agent


@pytest.fixture
def shop():
    return Shop({7: Order("customer-1", "teapot", 2400)})


def ask_for_refund(shop, *, user_id="customer-1", approve=True):
    """What the model hears of its call."""
    model = ScriptedModel([call("refund", order_id=7, reason="broken"), "That is all."])
    run_agent(support, "Order 7 came broken", model=model, deps=shop, user_id=user_id, approve=approve)
    return model.requests[-1].messages[-1].content


def test_an_approved_refund_is_made_only_once(shop):
    assert ask_for_refund(shop) == "refunded 2400 cents"
    assert ask_for_refund(shop) == "this order has been refunded already"
    assert list(shop.refunds) == [7]


def test_a_denied_refund_is_not_made(shop):
    assert "denied" in ask_for_refund(shop, approve=False)
    assert shop.refunds == {}


def test_another_customers_order_is_out_of_reach(shop):
    assert ask_for_refund(shop, user_id="customer-2") == "this customer has no order 7"
    assert shop.refunds == {}
