from dishstream import Classifier

classifier = Classifier()
[prediction] = classifier.predict([{"item_name": "Prawn Curry"}])
print(prediction.labels["type"].value, prediction.labels["type"].because)
