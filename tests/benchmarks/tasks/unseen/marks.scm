# A score between 0 and 100, through a skewed mediator.
# ask: hours -> mark
talent := e_talent
hours := 2 + e_hours
skill := log(hours)*(1 + 0.3*talent) + 0.4*e_skill
mark := 100*sigmoid(skill + 0.5*talent - 2 + 0.6*e_mark)
e_talent, e_mark ~ Normal(0, 1)
e_hours ~ Gamma(3, 2)
e_skill ~ Gamma(2, 0.7)
