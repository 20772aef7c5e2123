# Few rows of skewed amounts.
# ask: size -> price
# rows: 120
place := e_place
size := exp(4 + 0.4*e_size)
price := 3*size**0.8*exp(0.4*place + 0.25*e_price)
e_place ~ Bernoulli(0.4)
e_size, e_price ~ Normal(0, 1)
